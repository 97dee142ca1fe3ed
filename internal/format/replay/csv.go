package replay

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// csvReader reads KempnerPulse's CSV, also after a spreadsheet has saved it.
type csvReader struct {
	*Reader
	separator rune
	// columns has nil for a column that is not KempnerPulse's.
	columns []*gpucsv.Column
	last    time.Time
	// lastCells are each GPU's, to tell a line that was cut.
	lastCells map[string]string
	// replays adds up each GPU's PCIe replay rate.
	replays map[string]float64
}

func split(line string, separator rune) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma, reader.LazyQuotes, reader.TrimLeadingSpace = separator, true, separator != '\t'
	cells, err := reader.Read()
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells, err
}

// takeHeader takes a line as the header, if it is one. Exports that were joined have several.
func (c *csvReader) takeHeader(line string) bool {
	for _, separator := range ",;\t|" {
		cells, _ := split(line, separator)
		columns := make([]*gpucsv.Column, len(cells))
		for i, cell := range cells {
			columns[i] = gpucsv.Lookup(cell)
		}
		if slices.Contains(columns, gpucsv.GPUID) {
			c.separator, c.columns = separator, columns
			return true
		}
	}
	return false
}

// record is one row.
type record struct {
	dcgm.Sample
	at time.Time
}

// read reads rows up to a GPU that comes a second time.
func (c *csvReader) read() (Frame, error) {
	var samples []dcgm.Sample
	var at time.Time
	above := c.lastCells
	c.lastCells = map[string]string{}
	line, err := c.lines.next()
	for ; err == nil; line, err = c.lines.next() {
		cells, _ := split(string(line), c.separator)
		if strings.Join(cells, "") == "" || strings.HasPrefix(cells[0], "#") {
			continue
		}
		if slices.ContainsFunc(cells, func(cell string) bool { return gpucsv.Lookup(cell) == gpucsv.GPUID }) && c.takeHeader(string(line)) {
			c.warnOfMissingColumns()
			continue
		}
		row, err := c.parse(cells)
		if c.lines.unended && (err != nil || len(cells) < len(c.columns) || c.lines.cutShort(cells[len(cells)-1], above[row.ID])) {
			c.skip(cutOff)
			continue
		} else if err != nil {
			return Frame{}, err
		}
		later := len(samples) > 0 && row.at.Sub(at).Abs() >= 50*time.Millisecond
		if c.lines.again = later || slices.ContainsFunc(samples, func(s dcgm.Sample) bool { return s.ID == row.ID }); c.lines.again {
			break
		}
		if len(samples) == 0 {
			if at = row.at; !at.IsZero() && !at.After(c.last) {
				return Frame{}, errors.New("the timestamp does not rise; sort the rows by timestamp, and save that column as a number with two decimals")
			}
		}
		if samples, c.lastCells[row.ID] = append(samples, row.Sample), cells[len(cells)-1]; len(samples) > gpu.MaxDevices {
			return Frame{}, errTooManyGPUs
		}
	}
	if at.IsZero() {
		at = c.tick()
	}
	c.countReplays(samples, at)
	c.last = at
	return c.frame(samples, at, err)
}

func (c *csvReader) warnOfMissingColumns() {
	missing := slices.DeleteFunc([]string{"gr_engine_active_pct", "memcpy_util_pct", "fp64_pipe_pct", "pcie_rx_bytes_s", "pcie_tx_bytes_s"},
		func(name string) bool { return slices.Contains(c.columns, gpucsv.Lookup(name)) })
	if len(missing) > 0 {
		c.warn(fmt.Sprintf("%s lacks %s, so scores and classes can differ from those at the time. `--export all` writes every column.", c.file.Name(), strings.Join(missing, ", ")))
	}
}

func (c *csvReader) countReplays(samples []dcgm.Sample, at time.Time) {
	totals := make(map[string]float64, len(samples))
	for i := range samples {
		s := &samples[i]
		total, known := c.replays[s.ID]
		if known {
			total += math.Round(s.Fields[gpu.PCIeReplays].Value * at.Sub(c.last).Seconds())
		}
		totals[s.ID], s.Fields[gpu.PCIeReplays].Value = total, total
	}
	c.replays = totals
}

func (c *csvReader) parse(cells []string) (row record, err error) {
	if len(cells) > len(c.columns) && strings.Join(cells[len(c.columns):], "") != "" {
		return row, fmt.Errorf("the row has %d cells and the header %d; with decimal commas, save the file with semicolons between the cells", len(cells), len(c.columns))
	}
	var model string
	for i, column := range c.columns {
		cell := ""
		if i < len(cells) {
			cell = cells[i]
		}
		var v opt.Float
		switch {
		case column == gpucsv.GPUID:
			var ok bool
			if row.Device, ok = gpu.Named(cell); !ok {
				return row, fmt.Errorf("gpu_id %.40q is no GPU's number; use such as 0, or 0-mig7 for a MIG instance", cell)
			}
		case column == gpucsv.Model:
			model, _ = text.Label(strings.TrimPrefix(cell, "'"))
		case column == gpucsv.Timestamp:
			if v, err = c.number(column, cell); err == nil && (!v.OK || v.Value > 9e9) {
				err = fmt.Errorf("timestamp %.40q is no time; use seconds since 1970", cell)
			}
			row.at = time.UnixMicro(int64(math.Round(v.Value * 1e6))).Add(1)
		case column != nil && column.Scale != 0:
			v, err = c.number(column, cell)
			row.Fields[column.Field] = v.Times(column.Scale)
		}
		if err != nil {
			return row, err
		}
	}
	row.Model = model
	return row, nil
}

// grouped is a number that may have a thousands separator. The export never writes three decimals.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}([.,])\d{3}$`)

func (c *csvReader) number(column *gpucsv.Column, cell string) (opt.Float, error) {
	switch strings.ToLower(cell) {
	case "", "n/a", "na", "#n/a", "nan", "null", "none", "-":
		return opt.Float{}, nil
	}
	m := grouped.FindStringSubmatch(cell)
	v, err := strconv.ParseFloat(strings.Replace(strings.TrimRight(cell, " %"), ",", ".", 1), 64)
	if err != nil || math.IsInf(v, 0) || v < 0 || (m != nil && (m[1] == ",") == (c.separator == ',') && c.separator != '\t') {
		return opt.Float{}, fmt.Errorf("%s holds %.40q; save it as a plain number of 0 or more, without a unit or thousands separators", column.Name, cell)
	}
	return opt.Some(v), nil
}
