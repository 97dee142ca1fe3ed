package track

import (
	"time"

	"github.com/gpuproc/gpuproc/internal/host/identity"
	"github.com/gpuproc/gpuproc/internal/host/proc"
)

// A process keeps one name, since every new name is a new set of series. A name that is likely
// to be replaced is held back for a while. Once published, a name gives way only to a more
// telling kind of name, or to another program after an exec.

// patience is the age up to which a process that is on no GPU may wait for a better name.
var patience = map[identity.Naming]time.Duration{
	identity.KernelName: 2 * time.Second,
	identity.AwaitsWork: time.Minute,
	identity.Inherited:  2 * time.Second,
}

// maxRenames bounds the names of a process that runs one program after another.
const maxRenames = 3

// naming is where a process's description stands.
type naming struct {
	busy bool
	due  time.Time
	// newServer says that Info names a server that may not be tracked yet.
	newServer bool

	kind      identity.Naming
	published bool
	renames   int
	// stack is the last known Stat.Stack. execs counts its changes, and namedAt is that count when the name was read.
	stack          uint64
	execs, namedAt int
}

// observe takes a process's next stat. It reports whether the process may be running another program.
func (n *naming) observe(before, stat *proc.Stat) (changed bool) {
	// The stack is 0 while a process exits, and always without permission.
	execed := stat.Stack != 0 && n.stack != 0 && stat.Stack != n.stack
	if stat.Stack != 0 {
		n.stack = stat.Stack
	}
	if execed {
		n.execs++
	}
	retitled := stat.Comm != before.Comm
	if execed || (retitled && (!n.published || n.kind != identity.OwnName)) {
		n.due = time.Time{}
	}
	return execed || retitled
}

// describe takes a description that was read after a number of execs.
func (p *Process) describe(d identity.Description, execs int) {
	n := &p.naming
	d.Keep(p.Info)
	otherProgram := execs != n.namedAt && d.Naming != identity.KernelName
	accept := !p.Described || otherProgram || d.Naming > n.kind
	if !n.published {
		accept = accept || d.Naming == n.kind || (d.Naming == identity.AwaitsWork && n.kind == identity.Inherited)
	}
	if accept && n.renames < maxRenames {
		if n.published && (d.Title != p.Info.Title || d.Executable != p.Info.Executable) {
			n.renames++
		}
		n.kind, n.namedAt = d.Naming, execs
	} else {
		d.Title, d.Executable = p.Info.Title, p.Info.Executable
	}
	p.Info, p.Described = d.Info, true
}

// nameByKernel gives a process that has no description the kernel's short name.
func (p *Process) nameByKernel() {
	if !p.Described {
		name := identity.Name(p.Stat.Comm)
		p.Info, p.Described = identity.Info{Executable: name, Title: name}, true
	}
}

// Publish reports whether the process's name is fit to label series with. From then on the name is kept.
func (p *Process) Publish(now time.Time) bool {
	n := &p.naming
	if !n.published && p.Described {
		n.published = p.onGPU || p.Exited || p.Anonymous() || now.Sub(p.Born) >= patience[n.kind] || n.kind == identity.OwnName
	}
	return n.published
}
