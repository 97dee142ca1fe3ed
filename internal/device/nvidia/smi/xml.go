package smi

import (
	"cmp"
	"encoding/xml"
	"errors"
	"hash/maphash"
	"html"
	"io"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// XML reads what nvidia-smi -q -x prints. Only the top of a reading has its time, and only the top of a GPU says which it is.
// So what follows lost text may be of any GPU and time, and a reading is given whole or not at all.
type XML struct {
	// path holds the open elements below the root, and text what the innermost has had.
	path []string
	text string
	time string
	// rows holds the reading's GPUs, each with its instances and processes after it. board is the open GPU.
	rows  []*Row
	board *Row
	gpus  int
	// broken says that text is lost since the reading's top.
	broken bool
	// outline sums up the reading's GPUs and their elements, and outlines holds those of the readings so far.
	outline  maphash.Hash
	outlines map[uint64]bool
	// done and err are what the current line has given.
	done []*Row
	err  error
}

// IsXML reports whether a line begins such a document.
func IsXML(line string) bool { return strings.Contains(line, "<nvidia_smi_log>") }

// gpuElements has the elements of a GPU, by their own name or with that of their parent. The names are those of schemas 6 to 13.
var gpuElements = map[string]column{
	"product_name": is(model), "uuid": is(uuid), "current_mig": is(migMode),

	"gpu_util":     holds(gpu.Utilization, percent),
	"memory_util":  holds(gpu.MemoryController, percent),
	"encoder_util": holds(gpu.EncoderUtilization, percent),
	"decoder_util": holds(gpu.DecoderUtilization, percent),

	"fb_memory_usage/used":     holds(gpu.MemoryUsed, memory),
	"fb_memory_usage/total":    holds(gpu.MemoryLimit, memory),
	"fb_memory_usage/free":     holds(dcgm.MemoryFree, memory),
	"fb_memory_usage/reserved": holds(dcgm.MemoryReserved, memory),

	"power_readings/power_draw":           holds(gpu.Power, watts),
	"power_readings/average_power_draw":   standsIn(gpu.Power, watts),
	"power_readings/instant_power_draw":   standsIn(gpu.Power, watts),
	"power_readings/enforced_power_limit": holds(gpu.PowerLimit, watts),
	"power_readings/current_power_limit":  holds(gpu.PowerLimit, watts),
	"power_readings/power_limit":          standsIn(gpu.PowerLimit, watts),

	"gpu_temp":            holds(gpu.Temperature, celsius),
	"memory_temp":         holds(gpu.MemoryTemperature, celsius),
	"clocks/sm_clock":     holds(gpu.SMClock, hertz),
	"clocks/mem_clock":    holds(gpu.MemoryClock, hertz),
	"max_clocks/sm_clock": holds(gpu.SMClockLimit, hertz),

	"current_link_gen":   holds(gpu.PCIeGeneration, count),
	"max_link_gen":       holds(gpu.PCIeGenerationLimit, count),
	"current_link_width": holds(gpu.PCIeWidth, count),
	"max_link_width":     holds(gpu.PCIeWidthLimit, count),
	"replay_counter":     holds(gpu.PCIeReplays, count),
	"rx_util":            holds(gpu.PCIeReceive, traffic),
	"tx_util":            holds(gpu.PCIeTransmit, traffic),

	"remapped_row_corr":    holds(gpu.RowRemapCorrected, count),
	"remapped_row_unc":     holds(gpu.RowRemapUncorrected, count),
	"remapped_row_pending": says(gpu.RowRemapPending),
	"remapped_row_failure": says(gpu.RowRemapFailure),
	"reset_required":       says(gpu.ResetRequired),
	"gpu_recovery_action":  says(gpu.ResetRequired),
}

// partElements has those of a MIG instance and of a process.
var partElements = map[string]column{
	"gpu_instance_id": is(instance), "pid": is(pid), "process_name": is(processName),
	"used_memory":           holds(gpu.MemoryUsed, memory),
	"fb_memory_usage/used":  holds(gpu.MemoryUsed, memory),
	"fb_memory_usage/total": holds(gpu.MemoryLimit, memory),
}

// maxXMLDepth is twice the depth of a document. maxXMLRows bounds the rows of a reading, and maxOutlines the kinds of readings.
const maxXMLDepth, maxXMLRows, maxOutlines = 16, 1 << 14, 1024

// lists are the elements whose length changes from one reading to the next.
var lists = []string{"processes", "compute_processes", "accounted_processes", "mig_devices", "vgpus", "retired_pages"}

var (
	errBrokenXML = errors.New("text is lost there, so its reading is left out")
	errOutline   = errors.New("the reading that ends there has other GPUs or elements than those above, as if text were lost")
)

// Line returns the rows of the readings that end on a line. A line that has an error can still end some.
func (x *XML) Line(line string) (rows []*Row, err error) {
	x.done, x.err = nil, nil
	start := strings.IndexByte(line, '<')
	if start >= 0 && !x.leaf(strings.TrimSpace(line[start:])) {
		x.tokens(line[start:])
	}
	return x.done, x.err
}

// End returns the rows of a last reading whose document is not closed, as when nvidia-smi -l is killed.
func (x *XML) End() (rows []*Row, err error) {
	x.done, x.err = nil, nil
	x.endReading()
	return x.done, x.err
}

// leaf reads a line that is one element with its text, as nearly all are.
func (x *XML) leaf(line string) bool {
	name, rest, _ := strings.Cut(line[1:], ">")
	content, closed := strings.CutSuffix(rest, "</"+name+">")
	if !closed || (strings.Contains(content, "<") && name != "process_name") { // Some drivers do not escape a process's name.
		return false
	}
	x.open(name, "")
	x.text = strings.TrimSpace(html.UnescapeString(content))
	x.close(name)
	return true
}

func (x *XML) tokens(line string) {
	decoder := xml.NewDecoder(strings.NewReader(line))
	decoder.Strict = false
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	for {
		token, err := decoder.RawToken()
		switch t := token.(type) {
		case xml.StartElement:
			x.open(t.Name.Local, append(t.Attr, xml.Attr{})[0].Value)
		case xml.CharData:
			x.text = strings.TrimSpace(string(t))
		case xml.EndElement:
			x.close(t.Name.Local)
		case nil:
			if !errors.Is(err, io.EOF) {
				x.lose()
			}
			return
		}
	}
}

// lose gives up the reading, and passes over all up to the top of the next.
func (x *XML) lose() {
	if !x.broken {
		x.err = errBrokenXML
	}
	x.broken, x.rows, x.board, x.path = true, nil, nil, nil
}

func (x *XML) endReading() {
	if x.board != nil {
		x.lose()
	}
	if outline := x.outline.Sum64(); len(x.rows) > 0 {
		if len(x.outlines) == 0 || x.outlines[outline] || slices.ContainsFunc(x.rows, func(r *Row) bool { return r.Lost }) {
			x.done = append(x.done, x.rows...)
		} else {
			x.err = errOutline
		}
		if x.outlines == nil || len(x.outlines) == maxOutlines {
			x.outlines = map[uint64]bool{}
		}
		x.outlines[outline] = true
	}
	x.outline.Reset()
	x.rows, x.path, x.gpus, x.time, x.broken = nil, nil, 0, "", false
}

func (x *XML) inList() bool {
	return len(x.path) > 1 && slices.Contains(lists, x.path[1])
}

// open takes an element's name and its first attribute.
func (x *XML) open(name, id string) {
	switch {
	case name == "nvidia_smi_log":
		x.endReading()
		return
	case name == "timestamp" && len(x.path) < 2: // With -l, some drivers go on within one document.
		x.endReading()
	case x.broken:
		return
	case name == "gpu":
		x.openGPU(id)
	case x.board == nil && len(x.rows) == 0 && x.time == "":
		return // Other text between the documents
	case len(x.path) == maxXMLDepth || len(x.rows) == maxXMLRows:
		x.lose()
	case (name == "mig_device" || name == "process_info") && x.board != nil:
		part := newRow()
		part.Index = x.board.Index
		x.rows = append(x.rows, part)
	}
	if x.board != nil && !x.inList() {
		_, _ = x.outline.WriteString(name) // It cannot fail.
	}
	if !x.broken {
		x.path, x.text = append(x.path, name), ""
	}
}

func (x *XML) openGPU(id string) {
	row := newRow()
	_ = row.set(is(address), id) // Any text is an address.
	row.Index, row.Time, row.Begins = x.gpus, x.time, x.gpus == 0
	repeated := row.Address != "" && slices.ContainsFunc(x.rows, func(r *Row) bool { return r.Address == row.Address })
	if len(x.path) > 0 || repeated || x.gpus > gpu.MaxDevices {
		x.lose()
		return
	}
	_, _ = x.outline.WriteString(id) // It cannot fail.
	x.gpus, x.board, x.rows = x.gpus+1, row, append(x.rows, row)
}

func (x *XML) close(name string) {
	last := len(x.path) - 1
	switch {
	case name == "nvidia_smi_log" && last < 0:
		x.endReading()
		return
	case last < 0 && name != "gpu" && len(x.rows) == 0 && x.time == "":
		return
	case last < 0 || x.path[last] != name:
		x.lose()
		return
	}
	content := x.text
	x.path, x.text = x.path[:last], ""
	switch {
	case name == "gpu":
		x.board = nil
	case content == "":
	case name == "timestamp" && x.board == nil:
		x.time = content
	case x.board != nil:
		x.err = cmp.Or(x.err, x.read(x.path, name, content))
	}
}

func (x *XML) read(path []string, name, content string) error {
	row, elements := x.board, gpuElements
	switch {
	case slices.Contains(path, "mig_device"), slices.Contains(path, "process_info"):
		row, elements = x.rows[len(x.rows)-1], partElements
	case slices.Contains(path, "accounted_processes"), slices.Contains(path, "vgpus"):
		return nil
	case name == "supported_graphics_clock": // Most of a document is these.
		return nil
	case content == "GPU is lost":
		row.Lost = true
	case content == "GPU requires reset":
		row.Fields[gpu.ResetRequired] = opt.Some(1)
	}
	c, known := elements[name]
	if !known {
		c = elements[strings.TrimPrefix(path[len(path)-1], "gpu_")+"/"+name]
	}
	if family, reason, found := strings.Cut(name, "_reason_"); found {
		c = queryColumns[normalize(family+"_reasons."+reason)]
	}
	// In place of a value, there can be any sentence that says why there is none.
	if c.role == number && !strings.ContainsAny(content, "0123456789") {
		return nil
	}
	if c.role == flag {
		row.Fields[c.field], _ = readFlag(content)
		return nil
	}
	return row.set(c, content)
}
