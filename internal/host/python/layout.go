package python

import (
	"fmt"
	"strings"
)

// The minor versions of Python 3 that can be read.
const oldest, newest = 9, 15

var errUnknownLayout = fmt.Errorf("%w; gpuproc reads the usual builds of CPython 3.%d to 3.%d", ErrVersion, oldest, newest)

// layout has the offsets of the fields that lead from _PyRuntime to a line, on a 64-bit machine.
// A field that a version lacks is 0, which none of those that are optional can be.
type layout struct {
	minor        int
	freeThreaded bool

	interpreters, nextInterpreter, threads uint64
	// gil is where the runtime has the GIL's last holder, followed by whether it is locked. From 3.12 on, a thread's status says it.
	gil, status uint64
	// frame leads from a thread to its frame, or with viaCFrame to a struct that has it at inCFrame.
	nextThread, nativeID, frame, inCFrame uint64
	viaCFrame                             bool

	caller, code, instruction, owner, copyIndex        uint64
	file, name, firstLine, lineTable, bytecode, copies uint64
	asciiText, compactText                             uint64
}

// fixedLayouts are for the versions that do not publish their offsets.
var fixedLayouts = map[int]layout{
	9: {
		interpreters: 32, threads: 8, gil: 360, nextThread: 8, frame: 24, caller: 24, code: 32, instruction: 104,
		file: 104, name: 112, firstLine: 40, lineTable: 120, asciiText: 48, compactText: 72,
	},
	10: {
		interpreters: 32, threads: 8, gil: 360, nextThread: 8, frame: 24, caller: 24, code: 32, instruction: 96,
		file: 104, name: 112, firstLine: 40, lineTable: 120, asciiText: 48, compactText: 72,
	},
	11: {
		interpreters: 40, threads: 16, gil: 368, nextThread: 8, nativeID: 160, frame: 56, viaCFrame: true, inCFrame: 8,
		caller: 48, code: 32, instruction: 56, owner: 69,
		file: 112, name: 120, firstLine: 72, lineTable: 136, bytecode: 184, asciiText: 48, compactText: 72,
	},
	12: {
		interpreters: 40, threads: 72, status: 24, nextThread: 8, nativeID: 144, frame: 56, viaCFrame: true,
		caller: 8, instruction: 56, owner: 70,
		file: 112, name: 120, firstLine: 68, lineTable: 136, bytecode: 192, asciiText: 40, compactText: 56,
	},
}

// publishedAt has the position of each offset among the 64-bit words of _Py_DebugOffsets, in 3.13, 3.14 and 3.15.
func (l *layout) publishedAt() map[*uint64][3]uint64 {
	return map[*uint64][3]uint64{
		&l.interpreters: {5, 5, 5}, &l.nextInterpreter: {8, 8, 8}, &l.threads: {9, 9, 9},
		&l.nextThread: {21, 24, 24}, &l.frame: {23, 26, 26}, &l.nativeID: {25, 28, 31}, &l.status: {27, 30, 33},
		&l.caller: {29, 32, 40}, &l.code: {30, 33, 41}, &l.instruction: {31, 34, 42}, &l.owner: {33, 36, 44}, &l.copyIndex: {0, 38, 46},
		&l.file: {35, 40, 48}, &l.name: {36, 41, 49}, &l.lineTable: {38, 43, 51}, &l.firstLine: {39, 44, 52},
		&l.bytecode: {43, 48, 56}, &l.copies: {0, 49, 57}, &l.asciiText: {70, 80, 92},
	}
}

// layoutOf returns the layout of a version. From 3.13 on, the interpreter has it at the start of _PyRuntime.
func layoutOf(minor int, m *memory, runtime uint64) (layout, error) {
	if minor < oldest || minor > newest {
		return layout{}, errUnknownLayout
	}
	l, fixed := fixedLayouts[minor]
	l.minor = minor
	if fixed {
		return l, nil
	}
	const finalRelease, largestOffset = 0xc0, 1 << 20 // A release candidate has the final layout.
	if !strings.HasPrefix(string(m.bytes(runtime, 8)), "xdebugpy") {
		return l, errUnknownLayout
	}
	if m.word(runtime+8)&0xf0 < finalRelease {
		return l, fmt.Errorf("%w: it is an alpha or a beta of 3.%d", ErrVersion, minor)
	}
	l.freeThreaded = m.word(runtime+16) != 0
	for field, positions := range l.publishedAt() {
		if position := positions[minor-13]; position > 0 {
			*field = m.word(runtime + 8*position)
		}
		if *field > largestOffset {
			return l, errUnknownLayout
		}
	}
	l.compactText = l.asciiText + 16
	return l, nil
}

// objectHead is the size of what every object begins with. The length of a string or of bytes comes next.
func (l *layout) objectHead() uint64 {
	if l.freeThreaded {
		return 32
	}
	return 16
}
