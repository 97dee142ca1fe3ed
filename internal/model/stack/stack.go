// Package stack is a Python thread's stack, as the reader gives it and the analysis takes it.
package stack

import (
	"fmt"
	"path"
)

// Frame is a place in a program. Its text is masked and safe to show.
type Frame struct {
	File     string `json:"file"`
	Function string `json:"function"`
	Line     int    `json:"line"`
	// Source is the line's text, if its file could be read.
	Source string `json:"source,omitempty"`
}

// Place is the short form, such as "dataset.py:31".
func (f Frame) Place() string { return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line) }

// Where adds the function to the place.
func (f Frame) Where() string {
	if f.Function == "" || f.Function == "<module>" {
		return f.Place()
	}
	return f.Place() + " in " + f.Function
}

// State is what a thread did at the moment of a sample. Recordings store these numbers.
type State uint8

// The states.
const (
	// Unknown is for a thread whose state the kernel was not asked for.
	Unknown State = iota
	// Interpreting holds the GIL.
	Interpreting
	// Native runs without the GIL: it computes in a library, or spins while it waits for the GPU.
	Native
	// Asleep waits in the kernel.
	Asleep
)

// Thread is a thread at one moment.
type Thread struct {
	// ID tells the threads of a process apart.
	ID    uint64
	Main  bool
	State State
	// Frames has the outermost first.
	Frames []Frame
}
