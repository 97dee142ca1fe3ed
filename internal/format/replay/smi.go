package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// smiReader groups the rows of an nvidia-smi log into ticks.
type smiReader struct {
	*smiRows
	// queue holds the rows that were read ahead, and err what ended them.
	queue []*smiRow
	err   error
	begun bool
	// order is set if no column names the GPU.
	order   *rowOrder
	devices map[gpuKey]gpu.Device
	// processLog is set if each row is a process's.
	processLog *processLog
}

// gpuKey is what a row says about its GPU.
type gpuKey struct {
	index, instance int
	id              string
}

func keyOf(row *smi.Row) gpuKey {
	return gpuKey{index: row.Index, instance: row.Instance, id: cmp.Or(row.UUID, row.Address)}
}

// lookAhead is how many rows are read to learn what no single row shows.
const lookAhead = 2048

func newSMIReader(rows *smiRows) *smiReader {
	return &smiReader{smiRows: rows, devices: map[gpuKey]gpu.Device{}}
}

// peek returns the row at a position in the queue, or nil if the log ends before it.
func (s *smiReader) peek(at int) *smiRow {
	for len(s.queue) <= at && s.err == nil {
		var row *smiRow
		row, s.err = s.next()
		if s.err == nil {
			s.queue = append(s.queue, row)
		}
	}
	if at < len(s.queue) {
		return s.queue[at]
	}
	return nil
}

func (s *smiReader) pop(count int) []*smiRow {
	rows := s.queue[:count]
	s.queue = s.queue[count:]
	return rows
}

func (s *smiReader) begin() error {
	s.begun = true
	switch {
	case s.layout.Processes():
		s.peek(lookAhead)
		s.processLog = newProcessLog(s.smiRows, s.queue)
	case !s.layout.NamesGPUs():
		s.peek(lookAhead)
		if s.err != nil && !errors.Is(s.err, io.EOF) {
			return s.err
		}
		order, err := findRowOrder(s.queue)
		if err != nil {
			return err
		}
		s.order = &order
		n, needed := order.notice(s.queue[0].Time != "")
		if needed {
			s.report(n)
		}
	}
	return nil
}

func (s *smiReader) read() (*tick, error) {
	if !s.begun && s.peek(0) != nil {
		err := s.begin()
		if err != nil {
			return nil, err
		}
	}
	var rows []*smiRow
	for len(rows) == 0 {
		switch {
		case s.peek(0) == nil:
			return nil, s.err
		case s.order != nil && keyOf(s.queue[0].Row) == gpuKey{index: -1, instance: -1}:
			rows = s.rowsInOrder()
		default:
			rows = s.namedRows()
		}
	}
	next := &tick{at: rows[0].at, line: rows[0].line, block: rows[0].block, samples: slices.Grow(s.spare, len(rows))}
	s.spare = nil
	for _, row := range rows {
		device := s.device(row.Row)
		if len(s.devices) > gpu.MaxDevices {
			return nil, atLine(row.line, errTooManyGPUs)
		}
		err := s.hosts.identify(device, row.Row)
		if err != nil {
			return nil, atLine(row.line, err)
		}
		if row.Lost {
			next.lost = append(next.lost, device.ID)
		}
		if s.processLog != nil {
			s.processLog.add(next, device, row)
		} else {
			next.samples = append(next.samples, dcgm.Sample{Device: device, Fields: row.Fields})
		}
	}
	if s.processLog != nil {
		s.processLog.finish(next, rows[0])
	}
	for _, row := range rows {
		if row.Row != s.above {
			s.layout.Reuse(row.Row)
		}
	}
	return next, nil
}

// rowsInOrder returns the next reading's rows and numbers them. Of a reading that lacks a row, no GPU is known.
func (s *smiReader) rowsInOrder() []*smiRow {
	count := 1
	for count < s.order.gpus && s.peek(count) != nil && (s.order.apart == nil || !s.order.apart(s.queue[count-1], s.queue[count])) {
		count++
	}
	if count < s.order.gpus && s.peek(count) != nil && s.slowReading() {
		count = s.order.gpus
	}
	atEnd := s.peek(count) == nil
	rows := s.pop(count)
	if count < s.order.gpus && !atEnd {
		for _, row := range rows {
			s.skip(row.line, fmt.Sprintf("its reading has %d rows for %d GPUs, and no column says which they are", count, s.order.gpus))
		}
		return nil
	}
	for i, row := range rows {
		row.Index = i
	}
	return rows
}

// slowReading reports whether the next rows are a whole reading with a pause in it: another reading begins right after them.
func (s *smiReader) slowReading() bool {
	gpus := s.order.gpus
	if s.peek(gpus) == nil || s.queue[0].Time == "" {
		return false
	}
	return s.order.apart(s.queue[gpus-1], s.queue[gpus]) && s.queue[gpus-1].at.Sub(s.queue[0].at) < s.queue[gpus].at.Sub(s.queue[gpus-1].at)
}

// maxTickRows bounds the rows of one tick.
const maxTickRows = 1 << 14

// namedRows returns the rows up to the first that belongs to the next reading.
func (s *smiReader) namedRows() []*smiRow {
	type occupant struct {
		gpu gpuKey
		pid int
	}
	if s.processLog == nil {
		return s.pop(s.rowsOfGPUs())
	}
	seen := map[occupant]bool{}
	count := 0
	for ; count < maxTickRows && s.peek(count) != nil; count++ {
		row := s.queue[count]
		key := keyOf(row.Row)
		// pmon has a row with PID 0 for a GPU without a process, and a process of an unknown GPU can be on several.
		repeated := seen[occupant{key, 0}] || seen[occupant{key, row.PID}] || (row.PID == 0 && seen[occupant{key, -1}])
		if !s.layout.NamesGPUs() && row.Time != "" && !cell.WholeSecond(row.at) {
			repeated = repeated && row.at.Sub(s.queue[count-1].at) > 5*time.Millisecond
		}
		if count > 0 && (repeated || s.startsReading(s.queue[count-1], row)) {
			break
		}
		seen[occupant{key, row.PID}], seen[occupant{key, -1}] = true, true
	}
	return s.pop(count)
}

// rowsOfGPUs counts the rows up to a GPU that comes again, or that belongs to a later reading.
func (s *smiReader) rowsOfGPUs() int {
	count := 1
	for ; count <= gpu.MaxDevices && s.peek(count) != nil; count++ {
		row, key := s.queue[count], keyOf(s.queue[count].Row)
		if s.startsReading(s.queue[count-1], row) || slices.ContainsFunc(s.queue[:count], func(r *smiRow) bool { return keyOf(r.Row) == key }) {
			break
		}
	}
	return count
}

// startsReading reports whether a row is of a later reading than the one above, although its GPU or process is a new one.
func (s *smiReader) startsReading(above, row *smiRow) bool {
	pause := row.at.Sub(above.at).Abs()
	switch {
	case row.Time == "":
		return (!s.layout.Monitor && row.block != above.block) || !row.at.IsZero() || (s.processLog != nil && row.Index < above.Index)
	case keyOf(row.Row) == keyOf(above.Row) || row.Index < above.Index:
		return pause >= 250*time.Millisecond
	default:
		return pause >= 2*time.Second // A driver without persistence mode is slow from one GPU to the next.
	}
}

// device returns a row's GPU. Its ID is the UUID where the log has one, and else gpu0, gpu1 and so on.
func (s *smiReader) device(row *smi.Row) gpu.Device {
	key := keyOf(row)
	device, known := s.devices[key]
	if !known {
		device = s.newDevice(row)
	}
	if known && (device.Model != "" || row.Model == "") && device.Partitioned == row.Partitioned {
		return device
	}
	device.Model = cmp.Or(device.Model, row.Model)
	device.Partitioned = row.Partitioned
	s.devices[key] = device
	return device
}

func (s *smiReader) newDevice(row *smi.Row) gpu.Device {
	device := gpu.Device{ID: cmp.Or(row.Address, "gpu"), Index: -1, Minor: -1}
	index := row.Index
	if index < 0 && s.processLog == nil { // --query-gpu lists the GPUs in order, but a list of processes leaves some out.
		index = len(s.devices)
	}
	if index >= 0 {
		device, _ = gpu.Named(strconv.Itoa(index))
	}
	// A published log can have the same made-up UUID on every GPU.
	taken := false
	for _, other := range s.devices {
		taken = taken || other.ID == row.UUID
	}
	if row.UUID != "" && !taken {
		device.ID = row.UUID
	}
	if row.Instance >= 0 {
		device.Parent, device.ID = device.ID, gpu.InstanceID(device.ID, row.Instance)
	}
	return device
}

// position returns where a GPU's sample is in the tick, and adds one if need be.
func (t *tick) position(device gpu.Device) int {
	at := slices.IndexFunc(t.samples, func(s dcgm.Sample) bool { return s.ID == device.ID })
	if at < 0 {
		at, t.samples = len(t.samples), append(t.samples, dcgm.Sample{Device: device})
	}
	return at
}
