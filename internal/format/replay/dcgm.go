package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// readScrape reads exporter text up to a series that comes a second time.
func (r *Reader) readScrape() (*tick, error) {
	for {
		scrape, numbers, err := r.scrapeLines()
		if err != nil {
			return nil, err
		}
		samples, err := r.exporter.Parse(scrape)
		if err != nil {
			samples, err = r.exporter.Parse(r.withoutBrokenLines(scrape, numbers))
		}
		if err != nil {
			return nil, err
		}
		if len(samples) > 0 {
			r.lastScrape = scrape
			r.gotRow()
			r.rows += len(numbers) - 1
			return &tick{samples: samples, line: numbers[0]}, nil
		}
		r.skip(numbers[0], "no series of its scrape has a UUID label; save the text as dcgm-exporter serves it")
	}
}

// scrapeLines returns the lines of the next scrape, and their numbers.
func (r *Reader) scrapeLines() (scrape []byte, numbers []int, err error) {
	seen := map[string]bool{}
	content, err := r.lines.next()
	for ; err == nil; content, err = r.lines.next() {
		content = bytes.TrimSpace(content)
		if _, ok := dcgm.ByName(string(promtext.Name(content))); !ok {
			continue
		}
		key := string(content[:bytes.LastIndexByte(content, '}')+1])
		if key != "" && seen[key] {
			r.lines.unread()
			break
		}
		if r.lines.unended && !r.keepUnended(content, key) {
			continue
		}
		seen[key] = true
		scrape, numbers = append(append(scrape, content...), '\n'), append(numbers, r.lines.number)
		if len(scrape) > promtext.MaxPage {
			return nil, nil, errors.New("one scrape is longer than the limit of 16 MiB; split the file by host")
		}
	}
	if err != nil && (len(scrape) == 0 || !errors.Is(err, io.EOF)) {
		return nil, nil, err
	}
	return scrape, numbers, nil
}

// keepUnended judges a last line without an end. An exporter ends every line, and a number that is cut is still a number.
// But pages are often pasted without that end, so the line stays unless it is shorter than in the scrape before.
func (r *Reader) keepUnended(content []byte, series string) bool {
	_, before, _ := bytes.Cut(r.lastScrape, []byte(series))
	_, err := dcgm.ParsePage(content)
	if err != nil || len(content)-len(series) < bytes.IndexByte(before, '\n') {
		r.skipCutOff()
		return false
	}
	r.report(notice.Notice{
		Key: KeyCutOff, Remedy: "If the line is whole, add a line end after it.",
		Problem: fmt.Sprintf(": line %d has no end, so its value of %s may lack digits.", r.lines.number, promtext.Name(content)),
	})
	return true
}

func (r *Reader) withoutBrokenLines(scrape []byte, numbers []int) (whole []byte) {
	for content := range bytes.Lines(scrape) {
		_, err := dcgm.ParsePage(content)
		if err != nil {
			r.skip(numbers[0], "it is not one series in Prometheus's text format")
		} else {
			whole = append(whole, content...)
		}
		if numbers = numbers[1:]; r.lines.refusal != nil {
			break
		}
	}
	return whole
}

// dmonReader reads the output of dcgmi dmon.
type dmonReader struct {
	*Reader
	dmon *dcgm.Dmon
	// lastCells are each entity's, to tell a line that was cut.
	lastCells map[dcgm.Entity]string
	// devices keeps each entity's first identity, since later ticks may show less.
	devices map[dcgm.Entity]gpu.Device
	// announced is the time on a line of its own above the next row.
	announced time.Time
}

func newDmonReader(r *Reader) *dmonReader {
	return &dmonReader{Reader: r, dmon: dcgm.NewDmon(), lastCells: map[dcgm.Entity]string{}, devices: map[dcgm.Entity]gpu.Device{}}
}

// read reads rows up to an entity that comes a second time.
func (d *dmonReader) read() (*tick, error) {
	var rows []*dcgm.Row
	next := &tick{}
	content, err := d.lines.next()
	for ; err == nil; content, err = d.lines.next() {
		row, at, err := d.parse(string(content))
		if err != nil {
			return nil, err
		}
		if row == nil {
			continue
		}
		if slices.ContainsFunc(rows, func(other *dcgm.Row) bool { return other.Entity == row.Entity }) {
			d.lines.unread()
			break
		}
		if len(rows) == 0 {
			next.at, next.line = at, d.lines.number
		}
		d.gotRow()
		d.announced = time.Time{}
		rows = append(rows, row)
		if len(rows) > gpu.MaxDevices || len(d.lastCells) > 8*gpu.MaxDevices {
			return nil, errTooManyGPUs
		}
	}
	if err != nil && (len(rows) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err
	}
	for i, row := range rows {
		next.samples = append(next.samples, dcgm.Sample{Device: d.device(rows, i), Fields: row.Fields})
	}
	return next, nil
}

// parse returns the row on a line and its time, or nil for a line without a whole row.
func (d *dmonReader) parse(content string) (row *dcgm.Row, at time.Time, err error) {
	if len(content) > maxTableLine {
		d.skip(d.lines.number, tooLong)
		return nil, at, nil
	}
	before, rest, found := dcgm.CutDmon(content)
	if !found || (before != "" && !cell.LooksLikeTime(strings.Trim(before, timeLineTrim))) {
		if d.isTime(content) {
			d.announced, err = d.clock.Parse(strings.Trim(content, timeLineTrim))
		} else if d.lines.unended && strings.HasPrefix(strings.TrimSpace(content), "G") {
			d.skipCutOff()
		}
		return nil, at, err
	}
	row, err = d.dmon.Line(rest)
	switch {
	case errors.Is(err, dcgm.ErrRow) && d.lines.unended:
		d.skipCutOff()
		return nil, at, nil
	case errors.Is(err, dcgm.ErrRow):
		d.skip(d.lines.number, err.Error())
		return nil, at, nil
	case err != nil || row == nil:
		return nil, at, err
	}
	words := strings.Fields(rest)
	last := words[len(words)-1]
	if strings.HasSuffix(rest, last) && d.lines.cutShort(last, d.lastCells[row.Entity]) {
		d.skipCutOff()
		return nil, at, nil
	}
	d.lastCells[row.Entity] = last
	if before == "" {
		return row, d.announced, nil
	}
	at, err = d.clock.Parse(before)
	if err != nil {
		d.skip(d.lines.number, err.Error())
		return nil, at, nil
	}
	return row, at, nil
}

func (d *dmonReader) device(rows []*dcgm.Row, at int) gpu.Device {
	entity := rows[at].Entity
	if device, known := d.devices[entity]; known {
		return device
	}
	name := strconv.Itoa(entity.ID)
	if entity.Instance {
		name = "mig" + name
		if parent, shown := dcgm.ParentOf(rows, at); shown {
			name = strconv.Itoa(parent) + "-" + name
		} else if slices.ContainsFunc(rows, func(row *dcgm.Row) bool { return !row.Instance }) {
			d.report(notice.Notice{
				Key:     KeyMIGParent,
				Problem: " does not show which GPU each MIG instance belongs to, so sums over both count the same work twice.",
				Remedy:  "List each GPU before its instances, as in dcgmi dmon -i 0,i:0,1,i:7, or log field 155 (power) too.",
			})
		}
	}
	d.devices[entity], _ = gpu.Named(name)
	return d.devices[entity]
}
