package python

import (
	"encoding/binary"
	"errors"
	"os"
)

// errTorn says that the interpreter changed what was being read. It runs on meanwhile, so that happens now and then.
var errTorn = errors.New("the stack changed while it was read")

// blockSize divides every page size, so a block is readable whole or not at all.
const blockSize = 1024

// memory reads another process. It keeps the blocks that it has read until reset, which saves calls, and gives
// neighbouring frames as they were at one moment. After a failure all reads give zeros, and err says why.
type memory struct {
	file   *os.File
	blocks map[uint64]*[blockSize]byte
	spare  []*[blockSize]byte
	err    error
}

func (m *memory) reset() {
	for _, block := range m.blocks {
		m.spare = append(m.spare, block)
	}
	clear(m.blocks)
	m.err = nil
}

// bytes reads without keeping.
func (m *memory) bytes(address, length uint64) []byte {
	const longest = 1 << 20
	if length > longest {
		m.err = errTorn
		return nil
	}
	data := make([]byte, length)
	m.fill(data, address)
	return data
}

func (m *memory) fill(data []byte, address uint64) {
	if m.err == nil {
		_, err := m.file.ReadAt(data, int64(address))
		if err == nil {
			return
		}
		m.err = errTorn
	}
	clear(data)
}

// word returns the 64 bits at an address that is a multiple of 8. At any other it returns those up to the next multiple.
func (m *memory) word(address uint64) uint64 {
	start := address &^ (blockSize - 1)
	block := m.blocks[start]
	if block == nil {
		if n := len(m.spare); n > 0 {
			block, m.spare = m.spare[n-1], m.spare[:n-1]
		} else {
			block = new([blockSize]byte)
		}
		m.fill(block[:], start)
		m.blocks[start] = block
	}
	return binary.LittleEndian.Uint64(block[(address-start)&^7:]) >> (8 * (address & 7))
}
