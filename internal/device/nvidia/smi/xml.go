package smi

import (
	"encoding/xml"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// XML reads what nvidia-smi -q -x prints. It takes each line by itself, so a broken one costs one value.
type XML struct {
	// path holds the open elements, and text what the innermost has had.
	path []string
	text string
	time string
	// gpus counts the document's GPUs. rows holds the open one, and after it its instances and processes.
	gpus int
	rows []*Row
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

// maxXMLDepth is twice the depth of a document, and maxXMLRows bounds the instances and processes of one GPU.
const maxXMLDepth, maxXMLRows = 16, 4096

// Line returns the rows of the GPUs that end on a line. A line that has an error can still end some.
func (x *XML) Line(line string) (rows []*Row, err error) {
	start := strings.IndexByte(line, '<')
	if start < 0 || strings.HasPrefix(line[start:], "<supported_graphics_clock>") { // Most of a document is these.
		return nil, nil
	}
	decoder := xml.NewDecoder(strings.NewReader(line[start:]))
	decoder.Strict = false // Some drivers do not escape a process's name.
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	for {
		token, tokenErr := decoder.RawToken()
		switch t := token.(type) {
		case xml.StartElement:
			x.open(t)
		case xml.CharData:
			x.text = strings.TrimSpace(string(t))
		case xml.EndElement:
			if t.Name.Local == "gpu" {
				rows, x.rows = append(rows, x.rows...), nil
			}
			if closeErr := x.close(t.Name.Local); closeErr != nil {
				err = closeErr
			}
		case nil:
			if !errors.Is(tokenErr, io.EOF) && x.rows != nil {
				err = errors.New("it is not whole XML")
			}
			return rows, err
		}
	}
}

// Unfinished reports whether the text so far stops within a GPU.
func (x *XML) Unfinished() bool { return x.rows != nil }

func (x *XML) open(element xml.StartElement) {
	name := element.Name.Local
	switch {
	case name == "nvidia_smi_log":
		x.gpus, x.rows, x.path, x.time = 0, nil, nil, ""
	case name == "gpu":
		row := newRow()
		row.Index, row.Time, row.Begins = x.gpus, x.time, x.gpus == 0
		if len(element.Attr) > 0 {
			_ = row.set(is(address), element.Attr[0].Value) // Any text is an address.
		}
		x.gpus, x.rows, x.path = x.gpus+1, []*Row{row}, nil
	case (name == "mig_device" || name == "process_info") && x.rows != nil && len(x.rows) < maxXMLRows:
		part := newRow()
		part.Index = x.rows[0].Index
		x.rows = append(x.rows, part)
	}
	x.path, x.text = append(x.path[:min(len(x.path), maxXMLDepth)], name), ""
}

func (x *XML) close(name string) error {
	at := len(x.path) - 1
	for at >= 0 && x.path[at] != name {
		at--
	}
	if at < 0 {
		return nil
	}
	path, content, isLeaf := x.path[:at], x.text, at == len(x.path)-1
	x.path, x.text = path, ""
	switch {
	case !isLeaf || content == "":
	case name == "timestamp" && x.rows == nil: // With -l, some drivers go on within one document.
		x.time, x.gpus = content, 0
	case x.rows != nil && len(path) > 0:
		return x.read(path, name, content)
	}
	return nil
}

func (x *XML) read(path []string, name, content string) error {
	row, elements := x.rows[0], gpuElements
	switch {
	case slices.Contains(path, "mig_device"), slices.Contains(path, "process_info"):
		row, elements = x.rows[len(x.rows)-1], partElements
	case slices.Contains(path, "accounted_processes"), slices.Contains(path, "vgpus"):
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
