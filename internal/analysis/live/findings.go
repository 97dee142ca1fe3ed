package live

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/format/unit"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// FindingKind names a finding for programs.
type FindingKind string

// The kinds of finding.
const (
	// Orphan is a worker that has outlived the process it worked for, does no work, and holds VRAM.
	Orphan FindingKind = "orphan"
	// IdleMemory is a process that holds VRAM and has run no kernel for minutes.
	IdleMemory FindingKind = "idle_memory"
	// GrowingMemory is a working process whose VRAM rises and does not level off.
	GrowingMemory FindingKind = "growing_memory"
	// WaitsForPeers is a rank whose GPU is busy and computes nothing.
	WaitsForPeers FindingKind = "waits_for_peers"
)

// Label returns the few words that stand for the kind in a table or on a card.
func (k FindingKind) Label() string {
	return map[FindingKind]string{
		Orphan: "orphan holds VRAM", IdleMemory: "idle, holds VRAM", GrowingMemory: "VRAM keeps growing", WaitsForPeers: "waits for peers",
	}[k]
}

// Finding is something about a process on a GPU that a person would miss in the numbers.
type Finding struct {
	Kind FindingKind
	// GPU is the GPU's ID.
	GPU string
	PID int
	// Since is when it was first seen. It may have begun before the data did.
	Since time.Time
	// Text says what was seen, and Advice what to do. Both are whole sentences.
	Text, Advice string
}

// FindingsOn returns the findings of one GPU.
func (s *Snapshot) FindingsOn(id string) (findings []Finding) {
	for _, f := range s.Findings {
		if f.GPU == id {
			findings = append(findings, f)
		}
	}
	return findings
}

// How long a state must last to be a finding, in seconds.
const (
	idleFor   = 300
	orphanFor = 10
	waitsFor  = 15
)

// contextBytes is the most VRAM that a process holds just for having the GPU open.
const contextBytes = 1 << 30

// subject is a process on a GPU at one collection.
type subject struct {
	*Process
	use *Use
	gpu *GPU
	*track
}

func (s subject) String() string {
	name := strings.TrimSpace(fmt.Sprintf("%s (PID %d)", s.Title, s.PID))
	if s.Rank != "" {
		name = fmt.Sprintf("Rank %s, %s,", s.Rank, name)
	}
	return name
}

// judge returns a subject's finding, the most telling if it has several. since is on the reader's timeline.
func (s subject) judge(all []subject) (f Finding, since float64, ok bool) {
	switch {
	case s.orphaned.lasted(orphanFor), s.orphaned.readings > 1 && s.orphaned.began.Value == s.first:
		return Finding{
			Kind: Orphan,
			Text: fmt.Sprintf("%s holds %s on GPU %s and does no work. The process that it worked for has ended.",
				s, cmp.Or(amount(s.use.Memory), "memory"), s.gpu.Name()),
			Advice: fmt.Sprintf("`kill %d` frees that memory.", s.PID),
		}, s.orphaned.began.Value, true
	case s.spinning.lasted(waitsFor) && s.waitsForPeers():
		return waitingFinding(s, all), s.spinning.began.Value, true
	case s.idle.lasted(idleFor) && s.use.Memory.AtLeast(contextBytes) && !s.serves():
		return Finding{
			Kind:   IdleMemory,
			Text:   fmt.Sprintf("%s holds %s on GPU %s, and has not been seen to run a kernel.", s, amount(s.use.Memory), s.gpu.Name()),
			Advice: "Unless it is waiting for requests or for its data, ending it frees that memory.",
		}, s.idle.began.Value, true
	}
	for i := range s.growth {
		if rate, since, grows := s.growth[i].steady(s.gpu.Get(gpu.MemoryLimit)); grows {
			return growthFinding(s, rate), since, true
		}
	}
	return f, 0, false
}

func amount(bytes opt.Float) string {
	if !bytes.OK {
		return ""
	}
	return unit.Bytes(bytes)
}

// servers hold their VRAM between requests on purpose, as the inference engines do.
var servers = []string{
	"text-embeddings-router", "model_service_worker.py", "tensorflow_model_server", "uvicorn", "gunicorn", "ray::ServeReplica",
	"nvidia-cuda-mps-server", "Xorg", "Xwayland", "gnome-shell", "kwin_wayland",
}

func (p *Process) serves() bool {
	return p.Engine != "" || slices.ContainsFunc(servers, func(name string) bool { return strings.HasPrefix(p.Title, name) })
}

func growthFinding(s subject, rate float64) Finding {
	text := fmt.Sprintf("%s has %s on GPU %s, which grows by %s a minute.", s, amount(s.use.Memory), s.gpu.Name(), amount(opt.Some(60*rate)))
	if free := s.gpu.Get(gpu.MemoryLimit).Plus(s.gpu.Get(gpu.MemoryUsed).Times(-1)); free.AtLeast(0) {
		text += fmt.Sprintf(" At that rate the GPU is full in about %s.", unit.Span(time.Duration(free.Value/rate)*time.Second))
	}
	return Finding{
		Kind: GrowingMemory, Text: text,
		Advice: "Unless a cache is meant to fill it, look for tensors that are kept from step to step, such as a loss summed without .item().",
	}
}

// peers returns the ranks on this host's other GPUs that may be of the subject's run.
func (s subject) peers(all []subject) (peers []subject) {
	for _, other := range all {
		together := other.Job == s.Job && other.PodUID == s.PodUID && other.User == s.User && other.Title == s.Title
		if other.run != "" && s.run != "" && other.run != s.run {
			continue
		}
		if other.gpu != s.gpu && together && other.Rank != "" && other.Rank != s.Rank {
			peers = append(peers, other)
		}
	}
	return peers
}

// waitsForPeers needs a distributed job, and a reason to rule out small kernels, which also keep a GPU busy and empty.
func (s subject) waitsForPeers() bool {
	return s.Rank != "" && !s.serves() && (s.computed || s.standstill.lasted(waitsFor))
}

func waitingFinding(s subject, all []subject) Finding {
	f := Finding{
		Kind: WaitsForPeers,
		Text: fmt.Sprintf("%s keeps GPU %s busy but computes next to nothing, as if it waits for its peers.", s, s.gpu.Name()),
		Advice: "A checkpoint or an evaluation on another rank ends by itself. " +
			fmt.Sprintf("Otherwise `gpuproc report --pid %d --duration 15s` shows where it waits.", s.PID),
	}
	others := slices.DeleteFunc(s.peers(all), func(p subject) bool { return p.spinning.began.OK })
	switch {
	case len(others) != 1:
	case s.run == "" || others[0].run != s.run || others[0].Container != s.Container: // Each container may have its own localhost.
		f.Text += fmt.Sprintf(" Rank %s on GPU %s does not wait, but may be of another run.", others[0].Rank, others[0].gpu.Name())
	default:
		f.Text += fmt.Sprintf(" Rank %s on GPU %s does not wait.", others[0].Rank, others[0].gpu.Name())
		f.Advice = fmt.Sprintf("A checkpoint or an evaluation ends by itself. "+
			"Otherwise `gpuproc report --pid %d --duration 15s` shows what rank %s does.",
			others[0].PID, others[0].Rank)
	}
	return f
}
