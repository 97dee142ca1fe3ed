package top

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// style is a colour of the terminal's own palette, which suits a light or a dark background.
type style uint8

const (
	plain style = iota
	bold
	faint
	selected
	alarm
	red
	green
	yellow
	blue
	magenta
	cyan
	brightRed
	brightCyan
)

var escapes = [...]string{
	plain: "\x1b[m", bold: "\x1b[;1m", faint: "\x1b[;2m", selected: "\x1b[;7m", alarm: "\x1b[;1;7;31m",
	red: "\x1b[;31m", green: "\x1b[;32m", yellow: "\x1b[;33m", blue: "\x1b[;34m", magenta: "\x1b[;35m",
	cyan: "\x1b[;36m", brightRed: "\x1b[;91m", brightCyan: "\x1b[;96m",
}

func (s style) filled() bool { return s == selected || s == alarm }

type cell struct {
	// r is 0 in a blank cell, and covered in the second half of a wide character.
	r     rune
	style style
}

const covered = -1

// canvas is a rectangle of a screen. Nothing can be drawn outside it.
type canvas struct {
	cells        []cell
	stride, w, h int
}

func newCanvas(w, h int) canvas { return canvas{make([]cell, w*h), w, w, h} }

// part returns the canvas within a rectangle.
func (c canvas) part(x, y, w, h int) canvas {
	w, h = min(w, c.w-x), min(h, c.h-y)
	if x < 0 || y < 0 || w <= 0 || h <= 0 {
		return canvas{}
	}
	return canvas{c.cells[y*c.stride+x:], c.stride, w, h}
}

// below returns the rows from y on.
func (c canvas) below(y int) canvas { return c.part(0, y, c.w, c.h) }

func (c canvas) set(x, y int, s style, r rune) {
	if x >= 0 && y >= 0 && x < c.w && y < c.h {
		c.cells[y*c.stride+x] = cell{r, s}
	}
}

func (c canvas) fill(y, n int, s style, r rune) {
	for i := range n {
		c.set(i, y, s, r)
	}
}

// restyle gives the first row one style.
func (c canvas) restyle(s style) {
	for x := range c.w {
		c.cells[x].style = s
	}
}

func runeWidth(r rune) int {
	if r < 0x300 {
		return 1
	}
	return ansi.StringWidth(string(r))
}

func width(s string) (n int) {
	for _, r := range s {
		n += runeWidth(r)
	}
	return n
}

// text draws a text, cut with an ellipsis at the edge, and returns where it ends.
func (c canvas) text(x, y int, s style, text string) int {
	cut := x+width(text) > c.w
	for _, r := range text {
		w := runeWidth(r)
		if cut && x+w >= c.w {
			c.set(x, y, s, '…')
			return c.w
		}
		if w > 0 {
			c.set(x, y, s, r)
		}
		if w == 2 {
			c.set(x+1, y, s, covered)
		}
		x += w
	}
	return x
}

// right draws a text that ends at the right edge, and returns where it begins.
func (c canvas) right(y int, s style, text string) int {
	x := max(c.w-width(text), 0)
	c.text(x, y, s, text)
	return x
}

// pairs draws as many labels, each with its value, as fit on a line.
func (c canvas) pairs(y int, words ...string) {
	for i, x := 0, 0; i < len(words) && x+width(words[i])+1+width(words[i+1]) <= c.w; i += 2 {
		if words[i] != "" {
			x = c.text(x, y, faint, words[i]) + 1
		}
		x = c.text(x, y, plain, words[i+1]) + 2
	}
}

// frame draws a border, and returns its top edge and its inside.
func (c canvas) frame(s style) (edge, inside canvas) {
	c.fill(0, c.w, s, '─')
	c.fill(c.h-1, c.w, s, '─')
	for y := range c.h {
		sides := [2]rune{'│', '│'}
		switch y {
		case 0:
			sides = [2]rune{'╭', '╮'}
		case c.h - 1:
			sides = [2]rune{'╰', '╯'}
		}
		c.set(0, y, s, sides[0])
		c.set(c.w-1, y, s, sides[1])
	}
	return c.part(1, 0, c.w-2, 1), c.part(2, 1, c.w-4, c.h-2)
}

// render returns the screen as lines, with escapes if styled.
func (c canvas) render(styled bool) string {
	out := make([]byte, 0, 3*len(c.cells))
	for y := range c.h {
		current := plain
		for _, cell := range c.cells[y*c.stride:][:c.w] {
			blank := cell.r == 0 || cell.r == ' '
			// A blank looks the same in every style that has no background.
			if styled && cell.style != current && (!blank || current.filled() || cell.style.filled()) {
				out, current = append(out, escapes[cell.style]...), cell.style
			}
			if blank {
				out = append(out, ' ')
			} else if cell.r != covered {
				out = utf8.AppendRune(out, cell.r)
			}
		}
		if !current.filled() {
			out = bytes.TrimRight(out, " ")
		}
		if current != plain {
			out = append(out, escapes[plain]...)
		}
		out = append(out, '\n')
	}
	return strings.TrimSuffix(string(out), "\n")
}
