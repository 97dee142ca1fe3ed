package replay

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/format/gpucsv"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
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

// readHeader uses a line as the header, if it is one. Exports that were joined have several.
func (c *csvReader) readHeader(line string) bool {
	for _, separator := range cell.Separators {
		cells := cell.Split(line, separator)
		columns := make([]*gpucsv.Column, len(cells))
		for i, name := range cells {
			columns[i] = gpucsv.Lookup(name)
		}
		if slices.Contains(columns, gpucsv.GPUID) {
			c.separator, c.columns = separator, columns
			return true
		}
	}
	return false
}

// values counts the columns that hold a metric.
func (c *csvReader) values() (count int) {
	for _, column := range c.columns {
		if column != nil && column.Scale != 0 {
			count++
		}
	}
	return count
}

// csvRow is one row. Its time is zero if the file has no such column.
type csvRow struct {
	dcgm.Sample
	at       time.Time
	lastCell string
}

// read reads rows up to a later time, or a GPU that comes a second time.
func (c *csvReader) read() (*tick, error) {
	next, lastCells := &tick{}, map[string]string{}
	content, err := c.lines.next()
	for ; err == nil; content, err = c.lines.next() {
		row := c.parseLine(string(content))
		if row == nil {
			continue
		}
		c.gotRow()
		if len(next.samples) == 0 {
			next.at, next.line = row.at, c.lines.number
		}
		if _, repeated := lastCells[row.ID]; repeated || row.at.Sub(next.at).Abs() >= 50*time.Millisecond {
			c.lines.unread()
			break
		}
		next.samples, lastCells[row.ID] = append(next.samples, row.Sample), row.lastCell
		if len(next.samples) > gpu.MaxDevices {
			return nil, errTooManyGPUs
		}
	}
	if err != nil && (len(next.samples) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err
	}
	c.countReplays(next)
	c.last, c.lastCells = next.at, lastCells
	return next, nil
}

// parseLine returns the row on a line, or nil for a line without a whole row.
func (c *csvReader) parseLine(content string) *csvRow {
	if len(content) > maxTableLine {
		c.skip(c.lines.number, tooLong)
		return nil
	}
	cells := cell.Split(content, c.separator)
	if strings.Join(cells, "") == "" || strings.HasPrefix(cells[0], "#") {
		return nil
	}
	if slices.ContainsFunc(cells, func(name string) bool { return gpucsv.Lookup(name) == gpucsv.GPUID }) && c.readHeader(content) {
		c.reportMissingColumns()
		return nil
	}
	row, err := c.parse(cells)
	if c.lines.unended && (err != nil || len(cells) < len(c.columns) || c.lines.cutShort(row.lastCell, c.lastCells[row.ID])) {
		c.skipCutOff()
		return nil
	}
	if err != nil {
		c.skip(c.lines.number, err.Error())
	}
	return row
}

func (c *csvReader) reportMissingColumns() {
	needed := []string{"gr_engine_active_pct", "memcpy_util_pct", "fp64_pipe_pct", "pcie_rx_bytes_s", "pcie_tx_bytes_s"}
	missing := slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(c.columns, gpucsv.Lookup(name)) })
	if len(missing) > 0 {
		c.report(notice.Notice{
			Key:     KeyMissingColumns,
			Problem: fmt.Sprintf(" lacks %s, so scores and classes can differ from those at the time.", strings.Join(missing, ", ")),
			Remedy:  "`--export all` writes every column.",
		})
	}
}

// countReplays turns the column's rate back into the counter.
func (c *csvReader) countReplays(next *tick) {
	elapsed := max(next.at.Sub(c.last), 0)
	if next.at.IsZero() {
		elapsed = c.Step
	}
	counters := make(map[string]float64, len(next.samples))
	for i := range next.samples {
		s := &next.samples[i]
		counter, known := c.replays[s.ID]
		if known {
			counter += math.Round(s.Fields[gpu.PCIeReplays].Value * elapsed.Seconds())
		}
		counters[s.ID], s.Fields[gpu.PCIeReplays].Value = counter, counter
	}
	c.replays = counters
}

func (c *csvReader) parse(cells []string) (*csvRow, error) {
	if len(cells) > len(c.columns) && strings.Join(cells[len(c.columns):], "") != "" {
		return nil, fmt.Errorf("the row has %d cells and the header %d; with decimal commas, save the file with semicolons between the cells",
			len(cells), len(c.columns))
	}
	row := &csvRow{lastCell: cells[len(cells)-1]}
	for i, column := range c.columns {
		content := ""
		if i < len(cells) {
			content = cells[i]
		}
		err := c.parseCell(row, column, content)
		if err != nil {
			return nil, err
		}
	}
	return row, nil
}

func (c *csvReader) parseCell(row *csvRow, column *gpucsv.Column, content string) (err error) {
	switch {
	case column == gpucsv.GPUID:
		device, ok := gpucsv.Device(strings.TrimSuffix(content, ".0")) // as pandas writes a whole number
		if !ok {
			return fmt.Errorf("gpu_id %.40q is no GPU's number; use such as 0, or 0-mig7 for a MIG instance", content)
		}
		device.Model = row.Model
		row.Device = device
	case column == gpucsv.Model:
		row.Model, _ = text.Label(strings.TrimPrefix(content, "'"))
	case column == gpucsv.Timestamp:
		row.at, err = c.clock.Parse(content)
	case column != nil && column.Scale != 0:
		value, unit, err := cell.Number(content, c.separator, false)
		if err != nil || (unit != "" && unit != "%") {
			return fmt.Errorf("%s holds %.40q; save it as a plain number of 0 or more, without a unit or thousands separators",
				column.Name, content)
		}
		row.Fields[column.Field] = value.Times(column.Scale)
	}
	return err
}
