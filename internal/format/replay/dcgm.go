package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// readScrape reads exporter text up to a series that comes a second time.
func (r *Reader) readScrape() (Frame, error) {
	var page []byte
	seen := map[string]bool{}
	line, err := r.lines.next()
	for ; err == nil; line, err = r.lines.next() {
		line = bytes.TrimSpace(line)
		if _, ok := dcgm.ByName(string(promtext.Name(line))); !ok {
			continue
		}
		if r.lines.unended {
			if _, err := dcgm.ParsePage(line); err != nil {
				r.skip(cutOff)
				continue
			}
		}
		key := string(line[:bytes.LastIndexByte(line, '}')+1])
		if r.lines.again = key != "" && seen[key]; r.lines.again {
			break
		}
		if seen[key], page = true, append(append(page, line...), '\n'); len(page) > promtext.MaxPage {
			return Frame{}, errors.New("one scrape is longer than the limit of 16 MiB; split the file by host")
		}
	}
	samples, parseErr := dcgm.ParsePage(page)
	switch {
	case parseErr != nil:
		return Frame{}, fmt.Errorf("in the scrape that ends here, %w; mend or remove that line", parseErr)
	case len(samples) == 0 && r.ticks == 0 && errors.Is(err, io.EOF):
		return Frame{}, errors.New("no series has a UUID label; save the page as dcgm-exporter serves it")
	}
	return r.frame(samples, r.tick(), err)
}

type dmonReader struct {
	*Reader
	dmon *dcgm.Dmon
	// lastCells are each entity's, to tell a line that was cut.
	lastCells map[dcgm.Entity]string
}

// read reads rows up to an entity that comes a second time.
func (d *dmonReader) read() (Frame, error) {
	var samples []dcgm.Sample
	above := d.lastCells
	d.lastCells = map[dcgm.Entity]string{}
	line, err := d.lines.next()
	for ; err == nil; line, err = d.lines.next() {
		row, err := d.dmon.Line(string(line))
		switch {
		case errors.Is(err, dcgm.ErrRow):
			d.skip(err.Error())
			continue
		case err != nil:
			return Frame{}, err
		case row == nil:
			continue
		}
		name := strconv.Itoa(row.ID)
		if row.Instance {
			name = "mig" + name // dmon does not say on which board
		}
		device, _ := gpu.Named(name)
		if d.lines.again = slices.ContainsFunc(samples, func(s dcgm.Sample) bool { return s.ID == device.ID }); d.lines.again {
			break
		}
		words := strings.Fields(string(line))
		if d.lastCells[row.Entity] = words[len(words)-1]; d.lines.cutShort(words[len(words)-1], above[row.Entity]) {
			d.skip(cutOff)
		} else if samples = append(samples, dcgm.Sample{Device: device, Fields: row.Fields}); len(samples) > gpu.MaxDevices {
			return Frame{}, errTooManyGPUs
		}
	}
	return d.frame(samples, d.tick(), err)
}
