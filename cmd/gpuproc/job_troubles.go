package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpuproc/gpuproc/internal/analysis/accounting"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/job"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// runningIDs returns the ids of the jobs that may be running, apart from those that several clusters share.
func runningIDs(jobs []accounting.Job) (running map[string]bool, shared []string) {
	running, clusters := map[string]bool{}, map[string]string{}
	for _, j := range jobs {
		id := accounting.JobID(j.Holder)
		if id == "" || j.State == accounting.Ended {
			continue
		}
		if first, known := clusters[id]; !known {
			running[id], clusters[id] = true, j.Cluster
		} else if first != j.Cluster && running[id] {
			delete(running, id)
			shared = append(shared, id)
		}
	}
	return running, shared
}

// addTroubles makes a hang or a straggler the reason of each job that has one at a time. Such a job need not have
// many idle GPU-hours, and so may be far down the list, which is why each also gets a note.
func (f *jobsFlags) addTroubles(ctx context.Context, jobs []accounting.Job, at time.Time) (notes []report.Note, err error) {
	running, shared := runningIDs(jobs)
	if len(shared) > 0 {
		notes = append(notes, report.Note{Kind: report.NoteNotJudged, Text: fmt.Sprintf(
			"Stragglers and hangs are not shown for ids that run in several clusters: %s.", report.Some(shared))})
	}
	if len(running) == 0 {
		return notes, nil
	}
	client, err := f.queryClient()
	if err != nil {
		return nil, err
	}
	troubles, err := job.Troubles(ctx, client, at, func(h gpu.Holder) bool { return running[accounting.JobID(h)] })
	if errors.Is(err, promquery.ErrUnreachable) {
		return []report.Note{{Kind: report.NoteNotJudged, Text: fmt.Sprintf("Stragglers and hangs are not shown: %s.", err)}}, nil
	}
	warnings := client.TakeWarnings()
	if len(warnings) > 0 { // A host whose data is missing would be blamed.
		return []report.Note{{Kind: report.NoteNotJudged, Text: "Stragglers and hangs are not shown. " + warnings[0]}}, nil
	}
	marked := map[int]bool{}
	for _, t := range troubles {
		var id string
		for i := range jobs {
			j := &jobs[i]
			if j.State == accounting.Ended || !t.IsOf(j.Holder) {
				continue
			}
			id = accounting.JobID(j.Holder)
			if !marked[i] {
				marked[i], j.Reason = true, accounting.Reason{Cause: string(t.Kind), Text: t.Brief()}
			}
		}
		if id != "" {
			notes = append(notes, report.Note{Kind: report.NoteKind(t.Kind), Text: id + ": " + t.Explanation(), From: t.Since, To: t.Until})
		}
	}
	return notes, err
}
