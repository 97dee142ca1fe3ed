package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// mostRows is how many hosts, tasks or pods the screen lists, and half as many as it does GPUs.
const mostRows = 8

// ShortJob writes a few lines for the end of a job's output or for a mail.
func ShortJob(w io.Writer, r *report.Report) error {
	var b strings.Builder
	fmt.Fprintln(&b, title(r))
	writeProse(&b, "", whenAndHow(r))
	var values []string
	for _, m := range measuresOf(r) {
		if m.value.OK && m.key != "avg_flop_utilization" {
			marks := strings.Join(m.marks.Of(m.key), ", ")
			values = append(values, strings.TrimSuffix(fmt.Sprintf("%s: %s (%s)", m.label, m.text, marks), " ()"))
		}
	}
	writeProse(&b, "", strings.Join(values, "; ")+".")
	writeProse(&b, "", requestText(r.Allocation))
	v := verdictOf(r.Limit)
	writeProse(&b, "", v.Heading+". "+v.Explanation)
	writeProse(&b, "Try: ", v.Advice)
	writeProse(&b, "Next time: ", nextTimeText(r.Allocation))
	for _, f := range head(otherFindings(r), 3) {
		writeProse(&b, "Also: ", f.Brief()+".")
	}
	for _, n := range r.Notes {
		if n.Kind == report.NoteReusedID || n.Kind == report.NotePartOfJob || n.Kind == report.NotePartialAnswer {
			writeProse(&b, "Note: ", text.Clean(n.Text))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// allocationTitle names what was looked up, which for an array or a workload is more than what was analysed.
func allocationTitle(r *report.Report) string {
	a, job := r.Allocation, r.Job
	name := labelOf(string(a.Kind)) + " " + a.Name
	if what := cmp.Or(job.Name, job.Command); what != "" {
		name += " (" + what + ")"
	}
	if job.User != "" {
		name += " of " + job.User
	}
	switch {
	case a.Kind == report.KindArray:
		return name + " with " + counted(len(r.Members), "task")
	case len(r.Members) > 1:
		return name + " with " + counted(len(r.Members), "pod")
	case len(r.GPUs) == 0:
		return name + " on " + report.Some(job.Hosts)
	case len(job.Hosts) == 1:
		return fmt.Sprintf("%s on %s of %s", name, counted(len(r.GPUs), "GPU"), job.Hosts[0])
	default:
		return fmt.Sprintf("%s on %s of %s", name, counted(len(r.GPUs), "GPU"), counted(len(job.Hosts), "host"))
	}
}

func whenAndHow(r *report.Report) string {
	a := r.Allocation
	pattern := map[report.JobState]string{
		report.StateRunning: "Running since %s, for %s.", report.StateEnded: "Ran from %s for %s.",
	}[a.State]
	sentence := fmt.Sprintf(cmp.Or(pattern, "Seen from %s for %s."), a.From.Format(dateLayout), unit.Span(a.To.Sub(a.From)))
	if r.Job.Account != "" {
		sentence += " Account " + r.Job.Account + "."
	}
	if a.Partition != "" {
		sentence += " Partition " + a.Partition + "."
	}
	if a.ExitState != "" {
		sentence += " The hours are SLURM's."
	}
	if r.Simulated {
		sentence += " The GPUs are SIMULATED."
	}
	return sentence
}

// otherFindings returns the first few of those that are not the verdict.
func otherFindings(r *report.Report) []judge.Finding {
	others := slices.DeleteFunc(slices.Clone(r.Findings), func(f judge.Finding) bool {
		return strings.Contains(r.Limit.Explanation, f.Explanation())
	})
	return others
}

// notJudged names the causes that the data says nothing of.
func notJudged(l *report.Limit) string {
	var names []string
	for _, c := range l.Checks {
		if c.Holds == nil {
			names = append(names, fmt.Sprintf("%s (%s)", strings.ReplaceAll(c.Name, "_", " "), strings.TrimPrefix(c.Evidence, "not measured: ")))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return strings.Join(names, "; ") + "."
}

// measure is a headline value of a job.
type measure struct {
	label, key, text string
	value            opt.Float
	marks            *report.Marks
}

func measuresOf(r *report.Report) (all []measure) {
	for _, key := range []string{"avg_gpu_utilization", "avg_real_utilization", "avg_flop_utilization"} {
		v := r.Cost.Get(key)
		all = append(all, measure{label: labelOf(key), key: key, text: unit.Percent(v), value: v, marks: &r.Marks})
	}
	if len(r.GPUs) > 0 {
		g := slices.MaxFunc(r.GPUs, func(a, b report.GPU) int {
			return cmp.Compare(a.Figures.Get(report.GPUPeakKey).Value, b.Figures.Get(report.GPUPeakKey).Value)
		})
		peak, limit := g.Figures.Get(report.GPUPeakKey), g.Figures.Get(report.GPULimitKey)
		words := strings.TrimSuffix(unit.Bytes(peak)+" of "+unit.Bytes(limit), " of "+unit.Dash)
		all = append(all, measure{
			label: "Peak VRAM", key: report.GPUPeakKey, text: words, value: peak, marks: &g.Marks,
		})
	}
	a := r.Allocation
	for _, key := range []string{"cpu_cores", "gpu_hours", "idle_gpu_hours", "unknown_gpu_hours", "unmeasured_gpu_hours", "kwh", "cost"} {
		if v := a.Figures.Get(key); v.OK || a.Absent[key] != "" {
			all = append(all, measure{label: labelOf(key), key: key, text: valueText(key, v), value: v, marks: &a.Marks})
		}
	}
	return all
}

// placeRows has a row for each GPU, or for each host if the GPUs are more than fit. left says what it leaves out.
func placeRows(t *table, r *report.Report, room int) (rows [][]string, left string) {
	places, kind := slices.Clone(r.Hosts), "host"
	if len(r.GPUs) <= room || len(r.Hosts) == 1 {
		places, kind = nil, "GPU"
		for _, g := range r.GPUs {
			if g.Shared {
				t.footnote("~", "In the row of a shared GPU, the watts and both utilizations are the whole GPU's.")
			}
			places = append(places, report.Labelled{Name: g.Host + " GPU " + g.Name, Figures: g.Figures, Marks: g.Marks})
		}
	} else {
		room = min(room, mostRows)
	}
	if len(places) > room {
		// A straggler is the busiest, or the least busy.
		use := func(l report.Labelled) float64 {
			return l.Figures.Get("avg_real_utilization").Or(l.Figures.Get("avg_gpu_utilization")).Value
		}
		slices.SortStableFunc(places, func(a, b report.Labelled) int { return cmp.Compare(use(a), use(b)) })
		left = fmt.Sprintf("These are the least and the most busy of %s; --all shows each GPU.", counted(len(places), kind))
		places = slices.Delete(places, room/2, len(places)-(room+1)/2)
	}
	rows = [][]string{{kind, "utilization", "Real Util.", "peak VRAM", "watts per GPU"}}
	for _, p := range places {
		rows = append(rows, t.rowOf(p, "avg_gpu_utilization", "avg_real_utilization", report.GPUPeakKey, "avg_watts"))
	}
	return rows, left
}

func memberRows(t *table, r *report.Report, room int) (rows [][]string, left string) {
	if len(r.Members) > room {
		left = fmt.Sprintf("These have the most idle GPU-hours of %d; --all shows each.", len(r.Members))
	}
	rows = [][]string{{"member", "GPUs", "GPU-hours", "idle", "kWh"}}
	for _, m := range head(r.Members, room) {
		rows = append(rows, t.rowOf(m, "gpus", "gpu_hours", "idle_gpu_hours", "kwh"))
	}
	return rows, left
}

func (t *table) rowOf(l report.Labelled, keys ...string) []string {
	row := []string{l.Name}
	for _, key := range keys {
		row = append(row, t.cell(l.Figures, &l.Marks, key))
	}
	return row
}

// scheduledTables are for the page and the full text of such a report.
func scheduledTables(r *report.Report) []table {
	if r.Allocation == nil {
		return nil
	}
	findings := table{Title: "Stragglers and hangs", Rows: [][]string{{"kind", "what", "try"}}}
	for _, f := range r.Findings {
		findings.Rows = append(findings.Rows, []string{string(f.Kind), f.Explanation(), f.Advice})
	}
	all := []table{labelled("Allocation", string(r.Allocation.Kind), []report.Labelled{r.Allocation.Labelled}), findings}
	if len(r.Members) > 1 {
		all = append(all, labelled("Members", "member", r.Members))
	}
	if len(r.Hosts) > 1 {
		all = append(all, labelled("Hosts", "host", r.Hosts))
	}
	return all
}
