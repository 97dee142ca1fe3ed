package python

import (
	"encoding/binary"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// codeID tells code objects apart. Their own addresses do not, since the memory of one that is freed soon holds another.
type codeID struct {
	file, name, lineTable uint64
	firstLine             int32
}

// code is what is kept of a code object.
type code struct {
	file, name string
	lineTable  []byte
}

const (
	maxCodes = 1 << 13
	// maxName is the most characters of a file's or a function's name.
	maxName = 4096
)

// frameAt returns the place of an interpreter frame. It has no line if the frame is the interpreter's own.
func (p *Process) frameAt(address uint64) stack.Frame {
	const tagBits = 3
	l, m := &p.layout, &p.memory
	if l.owner != 0 && uint8(m.word(address+l.owner)) >= firstInternalOwner {
		return stack.Frame{}
	}
	object := m.word(address+l.code) &^ tagBits
	if !p.isCode(object) {
		m.err = errTorn
		return stack.Frame{}
	}
	id := codeID{m.word(object + l.file), m.word(object + l.name), m.word(object + l.lineTable), int32(m.word(object + l.firstLine))}
	c := p.codes[id]
	if c == nil {
		const bytesHead = 16 // the length and the hash
		c = &code{file: p.stringAt(id.file), name: p.stringAt(id.name)}
		c.lineTable = m.bytes(id.lineTable+l.objectHead()+bytesHead, m.word(id.lineTable+l.objectHead()))
		if m.err != nil {
			return stack.Frame{}
		}
		if len(p.codes) >= maxCodes {
			clear(p.codes)
		}
		p.codes[id] = c
	}
	offset := p.offsetIn(object, address)
	const longestCode = 1 << 24
	if offset < -2 || offset > longestCode {
		m.err = errTorn
	}
	if id.firstLine <= 0 {
		return stack.Frame{}
	}
	return stack.Frame{File: c.file, Function: c.name, Line: max(lineAt(l.minor, c.lineTable, int(id.firstLine), offset), 1)}
}

// isCode checks an object's type. A frame that has returned may point to anything, and only a code object's strings may be read.
func (p *Process) isCode(object uint64) bool {
	return p.memory.word(object+p.layout.objectHead()-8) == p.codeType
}

// offsetIn returns how many bytes a frame is into its code.
func (p *Process) offsetIn(object, frame uint64) int {
	l, m := &p.layout, &p.memory
	instruction, start := m.word(frame+l.instruction), object+l.bytecode
	switch {
	case l.minor == 9:
		return int(int32(instruction))
	case l.minor == 10:
		return 2 * int(int32(instruction))
	case l.copyIndex != 0: // Without the GIL, each thread runs a copy of the bytecode.
		start = m.word(m.word(object+l.copies) + 8 + 8*uint64(uint32(m.word(frame+l.copyIndex))))
	}
	return int(instruction - start)
}

// stringAt reads the name of a file or a function, and no other string.
func (p *Process) stringAt(address uint64) string {
	l, m := &p.layout, &p.memory
	length, state := m.word(address+l.objectHead()), m.word(address+l.objectHead()+16)>>2
	if l.freeThreaded && l.minor >= 14 {
		state >>= 6
	}
	width, compact, ascii := state&7, state&8 != 0, state&16 != 0
	if !compact && m.err == nil { // A subclass of str, such as a path of some libraries, has its text elsewhere.
		return "?"
	}
	if length > maxName || (width != 1 && width != 2 && width != 4) {
		m.err = errTorn
		return ""
	}
	start := address + l.compactText
	if ascii {
		start = address + l.asciiText
	}
	runes := make([]rune, 0, length)
	for data := m.bytes(start, length*width); len(data) > 0; data = data[width:] {
		var character [4]byte
		copy(character[:], data[:width])
		runes = append(runes, rune(binary.LittleEndian.Uint32(character[:])))
	}
	return string(runes)
}
