package slurm

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// Job is a job as this node sees it.
type Job struct {
	// Holder has the job's id and attributes, which are safe to show.
	Holder     gpu.Holder
	SLUID, UID string
	// Running is false for a job that waits or has ended. A suspended one keeps its GPUs.
	Running bool
	// Shares maps each of the job's GRES indices on this node to the part that it holds.
	Shares map[int]float64
	// Unreadable says why the record does not tell which GPUs the job holds here, or is empty.
	Unreadable string
	counts     gresCounts
	// pieces holds the shards and MPS shares of each GRES index where the record does not say how many make a GPU. Shares lacks those.
	pieces map[int]gresCounts
	// leader is the id of the heterogeneous job whose other components the record lacks, or empty.
	leader string
	// run changes when the job is requeued or resized, which are the only ways for it to get other GPUs.
	run string
	// runTime is how long it had run when the record was read.
	runTime time.Duration
}

// gresCounts is how many GPUs, shards and MPS shares are in use.
type gresCounts [3]int

const wholeGPUs, shards, mpsShares = 0, 1, 2

var gresKinds = map[string]int{"gpu": wholeGPUs, "shard": shards, "mps": mpsShares}

var (
	idLine        = regexp.MustCompile(`^JobId=(\d+) (?:ArrayJobId=(\d+) ArrayTaskId=(\S+) )?(?:.*?JobName=(.*))?`)
	hetLine       = regexp.MustCompile(`^JobId=\d+ HetJobId=(\d+) `)
	hetSetLine    = regexp.MustCompile(`(?m)^\s+HetJobIdSet=(\S+)`)
	sluidLine     = regexp.MustCompile(`(?m)^\s+SLUID=(\w+)`)
	userLine      = regexp.MustCompile(`(?m)^\s+UserId=(.+?)\((\d+)\) GroupId=`)
	accountLine   = regexp.MustCompile(`(?m)^\s+Priority=.*? Account=(.*) QOS=(\S*)`)
	partitionLine = regexp.MustCompile(`(?m)^\s+Partition=(\S+)`)
	stateLine     = regexp.MustCompile(`(?m)^\s+JobState=(\w+) `)
	restartsField = regexp.MustCompile(` Restarts=(\d+) `)
	nodeListLine  = regexp.MustCompile(`(?m)^\s+NodeList=(\S+)`)
	detailLine    = regexp.MustCompile(`(?m)^\s+Nodes=(\S+) (CPU_IDs=.*)$`)
	detailGRES    = regexp.MustCompile(`^CPU_IDs=\S* Mem=\d+ GRES=(\S*)(?: |$)`)
	gresItem      = regexp.MustCompile(`^\w+(?::[^(]*)?\((?:IDX:([\d,-]+)|([\d,/]+))\)$`)
	// gresCount allows for the type "(null)", which sinfo prints for a GRES that has none.
	gresCount = regexp.MustCompile(`^\w+(?::\(null\)|:[^:(]+)?:(\d+)(?:\(|$)`)
)

var errNoJob = errors.New("scontrol's answer is not one job's record")

// ParseJob reads what `scontrol --details show job NAME` prints. A job's name and comment can hold line breaks
// and so forge lines. A record with two owners, states or grants on this node is therefore refused.
func ParseJob(output, name, node string) (Job, error) {
	records := strings.Split(strings.ReplaceAll(output, "\n\nJobId=", "\n\x00JobId="), "\x00")
	if len(records) > 1 && group(hetLine, output, 1) == name {
		return parseComponents(records, node)
	}
	record, err := recordOf(records, name)
	if err != nil {
		return Job{}, err
	}
	job, err := parseRecord(record, node)
	if leader := group(hetLine, record, 1); leader != name {
		job.leader = leader
	}
	return job, err
}

// parseComponents makes one job of a heterogeneous job's records, all of which scontrol prints for its leader's id.
func parseComponents(records []string, node string) (Job, error) {
	var whole Job
	here := false
	for i, record := range records {
		part, err := parseRecord(record, node)
		// A record that a job's name or comment imitates is one more than the set has.
		sets := hetSetLine.FindAllStringSubmatch(record, 2)
		if err != nil || len(sets) != 1 || countRanges(sets[0][1]) != len(records) {
			return Job{}, errNoJob
		}
		if i == 0 {
			whole = Job{Holder: part.Holder, SLUID: part.SLUID, UID: part.UID, Shares: map[int]float64{}, pieces: map[int]gresCounts{}}
		}
		whole.Running, whole.run = whole.Running || part.Running, whole.run+part.run
		if !part.Running || strings.HasPrefix(part.Unreadable, elsewhere) {
			continue
		}
		here, whole.Unreadable = true, cmp.Or(whole.Unreadable, part.Unreadable)
		whole.runTime = max(whole.runTime, part.runTime)
		maps.Copy(whole.Shares, part.Shares)
		maps.Copy(whole.pieces, part.pieces)
		for kind, count := range part.counts {
			whole.counts[kind] += count
		}
	}
	if whole.Running && !here {
		whole.Unreadable = elsewhere + node
	}
	return whole, nil
}

const elsewhere = "no line of the record names the node "

func parseRecord(record, node string) (Job, error) {
	id := idLine.FindStringSubmatch(record)
	users, states := userLine.FindAllStringSubmatch(record, 2), stateLine.FindAllStringSubmatch(record, 2)
	if id == nil || len(users) != 1 || len(states) != 1 {
		return Job{}, errNoJob
	}
	user, uid := users[0][1], users[0][2]
	if user == "nobody" && uid != "65534" { // This is also scontrol's word for a user whom it cannot name.
		user = uid
	}
	job := Job{UID: uid, SLUID: group(sluidLine, record, 1), Running: holdsResources(states[0][1])}
	// The name comes before the owner and the comment after these lines, so the first of each after the owner is SLURM's.
	rest := record[userLine.FindStringIndex(record)[1]:]
	job.Holder = gpu.Holder{
		Scheduler: identity.Slurm, Job: id[1], User: label(user),
		Account:   label(group(accountLine, rest, 1)),
		Partition: label(group(partitionLine, rest, 1)),
		QOS:       label(group(accountLine, rest, 2)),
		JobName:   label(text.MaskSecrets(id[4])),
		ArrayJob:  id[2], ArrayTask: label(id[3]),
	}
	job.run = group(restartsField, rest, 1) + " " + group(nodeListLine, rest, 1)
	job.runTime = runTimeOf(rest)
	var details []string
	for _, m := range detailLine.FindAllStringSubmatch(rest, -1) {
		if InHostlist(m[1], node) {
			details = append(details, m[2])
		}
	}
	switch {
	case len(details) > 1:
		return Job{}, errNoJob
	case len(details) == 1:
		job.readDetail(details[0])
	case job.Running:
		job.Unreadable = elsewhere + node
	}
	return job, nil
}

// withoutUsersText returns the first record of an answer with nothing in it that a user can forge lines with.
// Of such text, only the job's name comes before the lines that matter, and it is given as squeue prints it.
func withoutUsersText(output, jobName string) string {
	firstLine, _, _ := strings.Cut(jobName, "\n")
	before, after, found := strings.Cut(output, " JobName="+jobName+"\n")
	if !found || strings.Contains(before, "\n") {
		return ""
	}
	after, _, _ = strings.Cut(after, "\n   MinCPUsNode=")
	return before + " JobName=" + firstLine + "\n" + after
}

// recordOf picks a job's record. For the task that has its array's id, scontrol prints the records of all tasks.
func recordOf(records []string, name string) (string, error) {
	if len(records) == 1 {
		return records[0], nil
	}
	var found []string
	for _, record := range records {
		if group(idLine, record, 2) != name {
			return "", errNoJob
		}
		if group(idLine, record, 1) == name {
			found = append(found, record)
		}
	}
	if len(found) != 1 {
		return "", errNoJob
	}
	return found[0], nil
}

func holdsResources(state string) bool {
	switch state {
	case "RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING", "RESIZING":
		return true
	default:
		return false
	}
}

func (j *Job) readDetail(detail string) {
	m := detailGRES.FindStringSubmatch(detail)
	understood := m != nil
	if understood {
		j.Shares, understood = parseGRES(m[1])
		j.counts, j.pieces = countGRES(m[1]), piecesOf(m[1])
		maps.DeleteFunc(j.Shares, func(index int, _ float64) bool { return j.pieces[index] != gresCounts{} })
	}
	if !understood {
		j.Unreadable = label(detail)
	}
}

// parseGRES reads gpu:a100:2(IDX:0-1), and shard:3(0/4,3/4) with a fraction per GPU.
// It reports whether every item that is about GPUs said which.
func parseGRES(list string) (shares map[int]float64, understood bool) {
	shares, understood = map[int]float64{}, true
	for _, item := range splitList(list) {
		if _, ofGPUs := gresKinds[gresName(item)]; !ofGPUs {
			continue
		}
		indices := expand(group(gresItem, item, 1))
		for _, i := range indices {
			shares[i] = 1
		}
		found := len(indices) > 0
		for i, fraction := range strings.Split(group(gresItem, item, 2), ",") {
			numerator, denominator, _ := strings.Cut(fraction, "/")
			held, _ := strconv.Atoi(numerator)
			all, _ := strconv.Atoi(denominator)
			if held > 0 && all >= held && i < maxGRES {
				shares[i], found = float64(held)/float64(all), true
			}
		}
		understood = understood && found
	}
	return shares, understood
}

// piecesOf reads shard:2(IDX:7), which is all that SLURM says of shards before 23.11, and of MPS.
func piecesOf(list string) map[int]gresCounts {
	pieces := map[int]gresCounts{}
	for _, item := range splitList(list) {
		kind, indices := gresKinds[gresName(item)], expand(group(gresItem, item, 1))
		for _, index := range indices {
			if kind != wholeGPUs {
				counts := pieces[index]
				counts[kind] += max(countGRES(item)[kind]/len(indices), 1)
				pieces[index] = counts
			}
		}
	}
	return pieces
}

// countGRES adds up the GRES of a job's detail line, or of a node's GresUsed.
func countGRES(list string) (counts gresCounts) {
	for _, item := range splitList(list) {
		if kind, ofGPUs := gresKinds[gresName(item)]; ofGPUs {
			count, _ := strconv.Atoi(group(gresCount, item, 1))
			counts[kind] += cmp.Or(count, len(expand(group(gresItem, item, 1))))
		}
	}
	return counts
}

func gresName(item string) string {
	return item[:strings.IndexAny(item+":", ":(")]
}

// group returns a group of a pattern's first match, or "".
func group(pattern *regexp.Regexp, s string, n int) string {
	if m := pattern.FindStringSubmatch(s); m != nil {
		return m[n]
	}
	return ""
}

// label makes a field of a record an attribute value.
func label(field string) string {
	if field == "(null)" {
		return ""
	}
	value, _ := text.Label(strings.TrimSpace(field))
	return value
}
