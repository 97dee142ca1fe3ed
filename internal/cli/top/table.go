package top

import (
	"slices"
	"strconv"
)

// column is one column of a table of T.
type column[T any] struct {
	title string
	width int
	// grow is how much wider the column gets where there is room.
	grow int
	// from is the narrowest screen that shows the column.
	from int
	left bool
	text func(T) string
	// draw replaces text.
	draw func(canvas, T)
}

// table is the columns that fit a width.
type table[T any] []column[T]

func fit[T any](columns []column[T], width int) table[T] {
	t := slices.DeleteFunc(slices.Clone(columns), func(c column[T]) bool { return c.from > width })
	spare := width + 1
	for _, c := range t {
		spare -= c.width + 1
	}
	for grew := true; grew; {
		grew = false
		for i := range t {
			if spare > 0 && t[i].grow > 0 {
				t[i].width, t[i].grow, spare, grew = t[i].width+1, t[i].grow-1, spare-1, true
			}
		}
	}
	return t
}

func (t table[T]) each(c canvas, y int, visit func(canvas, *column[T])) {
	x := 0
	for i := range t {
		visit(c.part(x, y, t[i].width, 1), &t[i])
		x += t[i].width + 1
	}
}

func (col *column[T]) write(c canvas, s style, text string) {
	if col.left {
		c.text(0, 0, s, text)
	} else {
		c.right(0, s, text)
	}
}

// heading draws the titles, and one of them marked.
func (t table[T]) heading(c canvas, marked, mark string) {
	t.each(c, 0, func(c canvas, col *column[T]) {
		if col.title == marked && marked != "" {
			col.write(c, bold, col.title+mark)
		} else {
			col.write(c, faint, col.title)
		}
	})
}

func (t table[T]) row(c canvas, y int, item T) {
	t.each(c, y, func(c canvas, col *column[T]) {
		if col.draw != nil {
			col.draw(c, item)
		} else {
			col.write(c, plain, col.text(item))
		}
	})
}

// window returns the part of n rows that shows, given room for some and one that must be among them.
// The last line of c says what is hidden, if anything is.
func window(c canvas, n, cursor int) (from, to int) {
	if n <= c.h {
		return 0, n
	}
	room := max(c.h-1, 1)
	from = min(max(cursor-room/2, 0), n-room)
	c.right(c.h-1, faint, strconv.Itoa(from+1)+"–"+strconv.Itoa(from+room)+" of "+strconv.Itoa(n)+", ↑↓ for more")
	return from, from + room
}
