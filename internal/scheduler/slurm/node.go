package slurm

import (
	"cmp"
	"context"
	"strings"
)

// Node is a node as the controller has it.
type Node struct {
	// Name is SLURM's, and Host the machine's own.
	Name, Host string
	// State is sinfo's word, such as "drained", and Reason what was given with it.
	State, Reason string
	gres          gresCounts
}

// Nodes lists the cluster's nodes.
func Nodes(ctx context.Context) ([]Node, error) { return listNodes(ctx, run) }

func listNodes(ctx context.Context, run runner, options ...string) (nodes []Node, err error) {
	out, err := run(ctx, "sinfo", append([]string{"--noheader", "--all", "--Node", "--format=%N|%n|%T|%G|%E"}, options...)...)
	listed := map[string]bool{}
	for line := range strings.Lines(out) {
		// A node has a line for each of its partitions.
		if f := strings.SplitN(line, "|", 5); len(f) == 5 && !listed[f[0]] {
			listed[f[0]] = true
			nodes = append(nodes, Node{Name: f[0], Host: f[1], State: f[2], gres: countGRES(f[3]), Reason: strings.TrimPrefix(label(f[4]), "none")})
		}
	}
	return nodes, err
}

// GPUsInUse returns how many whole GPUs or MIG instances each node has given to jobs.
func GPUsInUse(ctx context.Context) (map[string]int, error) {
	out, err := run(ctx, "sinfo", "--noheader", "--all", "--Node", gresUsedFormat)
	used := map[string]int{}
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) == 2 {
			used[fields[0]] = countGRES(fields[1])[wholeGPUs]
		}
	}
	return used, err
}

const gresUsedFormat = "--Format=NodeList:256,GresUsed:4096"

// Closed reports whether the node takes no new jobs.
func (n *Node) Closed() bool {
	// The signs are for a node that does not answer, is in maintenance, or is about to reboot.
	if strings.ContainsAny(n.State, "*$@^") {
		return true
	}
	for _, closed := range []string{"drain", "down", "fail", "maint", "reboot", "inval", "future", "unknown"} {
		if strings.HasPrefix(n.State, closed) {
			return true
		}
	}
	return false
}

// perGPU returns how many shards or MPS shares make one GPU, or 0. shared is the number of GPUs that have any, or 0 for all.
func (n *Node) perGPU(kind, shared int) float64 {
	if n.gres[wholeGPUs] == 0 {
		return 0
	}
	return float64(n.gres[kind]) / float64(cmp.Or(shared, n.gres[wholeGPUs]))
}
