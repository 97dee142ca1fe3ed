package slurm

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// Job is a job as this node sees it.
type Job struct {
	ID, SLUID, User string
	// Running is false for a job that waits or has ended. A suspended one keeps its GPUs.
	Running bool
	// Shares maps each of the job's GRES indices on this node to the part that it holds.
	Shares map[int]float64
}

var (
	idLine     = regexp.MustCompile(`^JobId=(\d+) `)
	sluidLine  = regexp.MustCompile(`(?m)^\s+SLUID=(\w+)`)
	userLine   = regexp.MustCompile(`(?m)^\s+UserId=(\S+)\((\d+)\) GroupId=`)
	stateLine  = regexp.MustCompile(`(?m)^\s+JobState=(\w+) `)
	detailLine = regexp.MustCompile(`(?m)^\s+Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES=(\S*)$`)
	gresItem   = regexp.MustCompile(`^(gpu|shard|mps)[^(]*\((IDX:)?([\d,/-]+)\)$`)
)

var errNoJob = errors.New("scontrol's answer is not one job's record")

// ParseJob reads the first record that `scontrol --details show job` prints.
// A job's name and comment can hold line breaks and so forge lines. A record
// with two owners, states or grants on this node is therefore refused.
func ParseJob(output, node string) (Job, error) {
	record, _, _ := strings.Cut(output, "\n\nJobId=")
	id, users, states := idLine.FindStringSubmatch(record), userLine.FindAllStringSubmatch(record, 2), stateLine.FindAllStringSubmatch(record, 2)
	if id == nil || len(users) != 1 || len(states) != 1 {
		return Job{}, errNoJob
	}
	job := Job{ID: id[1], User: users[0][1]}
	if job.User == "nobody" { // scontrol's word for a user whom it cannot name
		job.User = users[0][2]
	}
	if m := sluidLine.FindStringSubmatch(record); m != nil {
		job.SLUID = m[1]
	}
	switch states[0][1] {
	case "RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING", "RESIZING":
		job.Running = true
	}
	for _, m := range detailLine.FindAllStringSubmatch(record, -1) {
		if !InHostlist(m[1], node) {
			continue
		}
		if job.Shares != nil {
			return Job{}, errNoJob
		}
		job.Shares = parseGRES(m[2])
	}
	return job, nil
}

// parseGRES reads gpu:a100:2(IDX:0-1), and shard:3(0/4,3/4) with a fraction per GPU.
func parseGRES(list string) map[int]float64 {
	shares := map[int]float64{}
	for _, item := range splitList(list) {
		m := gresItem.FindStringSubmatch(item)
		switch {
		case m == nil:
		case m[2] != "":
			for _, i := range expand(m[3]) {
				shares[i] = 1
			}
		default:
			for i, fraction := range strings.Split(m[3], ",") {
				held, of, _ := strings.Cut(fraction, "/")
				a, _ := strconv.Atoi(held)
				if b, _ := strconv.Atoi(of); a > 0 && b >= a && i < maxGRES {
					shares[i] = float64(a) / float64(b)
				}
			}
		}
	}
	return shares
}
