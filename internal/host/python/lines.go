package python

// lineAt returns the line of the instruction at a byte offset. An instruction without a line gets that of the one before.
// CPython describes the three formats in Objects/lnotab_notes.txt and InternalDocs/code_objects.md.
func lineAt(minor int, table []byte, line, offset int) int {
	if minor >= 11 {
		return locationAt(table, line, offset)
	}
	const noLine = -128
	for end := 0; len(table) >= 2; table = table[2:] {
		end += int(table[0])
		delta := int(int8(table[1]))
		if minor == 9 && end > offset {
			break
		}
		if minor == 9 || delta != noLine {
			line += delta
		}
		if end > offset {
			break
		}
	}
	return line
}

// locationAt reads entries that each begin with a byte whose top bit is set, and which has their form and length.
func locationAt(table []byte, line, offset int) int {
	const firstOneLine, noColumns, long = 10, 13, 14
	end := 0
	for i, head := range table {
		if head&0x80 == 0 {
			continue
		}
		switch form := int(head >> 3 & 15); {
		case form == noColumns || form == long:
			line += signedVarint(table[i+1:])
		case form >= firstOneLine && form < noColumns:
			line += form - firstOneLine
		}
		end += 2 * (int(head&7) + 1)
		if end > offset {
			break
		}
	}
	return line
}

// signedVarint reads six bits from each byte, the lowest first. The lowest bit of all is the sign.
func signedVarint(data []byte) int {
	value := 0
	for i, b := range data[:min(len(data), 5)] {
		value |= int(b&63) << (6 * i)
		if b&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
