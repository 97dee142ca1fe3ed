// Package smi reads the rows of nvidia-smi's logs: --query-gpu, --query-compute-apps, dmon, pmon, the plain table and -q -x.
package smi

import (
	"math"
	"regexp"
	"strings"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// role is what a column says about its row.
type role uint8

const (
	unknown role = iota
	// ignored is a column of nvidia-smi's for which gpuproc has no metric.
	ignored
	timePart
	host
	index
	uuid
	// address tells GPUs apart without being their UUID: a PCI bus id or a serial number.
	address
	model
	instance
	pid
	processName
	migMode
	// The roles from here on hold a value of a field.
	number
	flag
	mask
)

// quantity is the kind of a number. It decides which units a cell may have.
type quantity struct {
	// scales turns each unit, in lower case, into the field's. A cell without a unit has the scale of "".
	scales map[string]float64
	// limit is more than any GPU reports, in the field's unit.
	limit float64
	whole bool
}

const mib = 1 << 20

var (
	percent = &quantity{scales: map[string]float64{"": 0.01, "%": 0.01, "pct": 0.01, "percent": 0.01}, limit: 1.05}
	// nvidia-smi dmon and most scripts write MB for MiB.
	memory = &quantity{
		scales: map[string]float64{"": mib, "mib": mib, "mb": mib, "gib": 1 << 30, "gb": 1 << 30, "bytes": 1},
		limit:  1 << 44, whole: true,
	}
	// A power sensor can fail by itself, so too much power says nothing about the rest of its row.
	watts   = &quantity{scales: map[string]float64{"": 1, "w": 1, "watts": 1, "mw": 0.001}, limit: math.Inf(1)}
	celsius = &quantity{scales: map[string]float64{"": 1, "c": 1, "°c": 1, "celsius": 1}, limit: 200}
	hertz   = &quantity{scales: map[string]float64{"": 1e6, "mhz": 1e6}, limit: 1e11, whole: true}
	traffic = &quantity{scales: map[string]float64{"": mib, "mb/s": mib, "mib/s": mib, "kb/s": 1 << 10}, limit: 1e14, whole: true}
	count   = &quantity{scales: map[string]float64{"": 1, "x": 1}, limit: 1e15, whole: true}
)

type column struct {
	role     role
	field    gpu.Field
	quantity *quantity
	// fallback marks a column that counts only if no other one has a value for its field.
	fallback bool
	// name and unit are as the header has them.
	name, unit string
	// cellUnit is the unit of the latest cell, and scale that unit's.
	cellUnit string
	scale    float64
}

func is(r role) column                      { return column{role: r} }
func holds(f gpu.Field, q *quantity) column { return column{role: number, field: f, quantity: q} }
func standsIn(f gpu.Field, q *quantity) column {
	return column{role: number, field: f, quantity: q, fallback: true}
}
func says(f gpu.Field) column { return column{role: flag, field: f} }

// byEachName turns a table whose keys list names into one with a key per name.
func byEachName(table map[string]column) map[string]column {
	columns := map[string]column{}
	for names, c := range table {
		for name := range strings.FieldsSeq(names) {
			columns[normalize(name)] = c
		}
	}
	return columns
}

// queryColumns has the names that --query-gpu and --query-compute-apps take and print, and after them those that
// scripts commonly write in a header of their own.
var queryColumns = byEachName(map[string]column{
	"timestamp date time datetime date_time ts epoch unix_time elapsed elapsed_time": is(timePart),

	"hostname host node":                             is(host),
	"index gpu gpu_index gpu_id gpu_idx idx":         is(index),
	"uuid gpu_uuid":                                  is(uuid),
	"pci.bus_id gpu_bus_id bus_id serial gpu_serial": is(address),
	"name gpu_name model":                            is(model),
	"pid":                                            is(pid),
	"process_name":                                   is(processName),
	"mig.mode.current":                               is(migMode),

	"count pstate driver_version vbios_version compute_mode compute_cap persistence_mode addressing_mode": is(ignored),
	"display_mode display_attached display_active edpp_multiplier fan fan_speed":                          is(ignored),
	"utilization.jpeg utilization.ofa temperature.gpu.tlimit":                                             is(ignored),
	"power.management power.default_limit power.min_limit power.max_limit":                                is(ignored),

	"utilization.gpu gpu_util gpu_utilization gpu_usage util_gpu utilization util": holds(gpu.Utilization, percent),
	"utilization.memory util_mem util_memory":                                      holds(gpu.MemoryController, percent),
	"utilization.encoder": holds(gpu.EncoderUtilization, percent),
	"utilization.decoder": holds(gpu.DecoderUtilization, percent),

	"memory.used used_gpu_memory used_memory mem_used gpu_mem_used gpu_memory_used vram_used": holds(gpu.MemoryUsed, memory),
	"memory.total mem_total total_memory gpu_mem_total gpu_memory_total vram_total":           holds(gpu.MemoryLimit, memory),
	"memory.free mem_free free_memory":                                                        holds(dcgm.MemoryFree, memory),
	"memory.reserved":                                                                         holds(dcgm.MemoryReserved, memory),

	"power.draw power gpu_power power_usage": holds(gpu.Power, watts),
	"power.draw.average power.draw.instant":  standsIn(gpu.Power, watts),
	"enforced.power.limit":                   holds(gpu.PowerLimit, watts),
	"power.limit":                            standsIn(gpu.PowerLimit, watts),

	"temperature.gpu temperature temp gpu_temp temp_gpu gpu_temperature": holds(gpu.Temperature, celsius),
	"temperature.memory mem_temp":                                        holds(gpu.MemoryTemperature, celsius),

	"clocks.current.sm clocks.sm sm_clock":       holds(gpu.SMClock, hertz),
	"clocks.current.graphics clocks.gr":          standsIn(gpu.SMClock, hertz),
	"clocks.current.memory clocks.mem mem_clock": holds(gpu.MemoryClock, hertz),
	"clocks.max.sm": holds(gpu.SMClockLimit, hertz),

	"pcie.link.gen.current pcie.link.gen.gpucurrent": holds(gpu.PCIeGeneration, count),
	"pcie.link.gen.max":       holds(gpu.PCIeGenerationLimit, count),
	"pcie.link.width.current": holds(gpu.PCIeWidth, count),
	"pcie.link.width.max":     holds(gpu.PCIeWidthLimit, count),

	"ecc.errors.corrected.volatile.total":             holds(gpu.ECCCorrected, count),
	"ecc.errors.uncorrected.volatile.total":           holds(gpu.ECCUncorrected, count),
	"remapped_rows.correctable":                       holds(gpu.RowRemapCorrected, count),
	"remapped_rows.uncorrectable":                     holds(gpu.RowRemapUncorrected, count),
	"remapped_rows.pending":                           says(gpu.RowRemapPending),
	"remapped_rows.failure":                           says(gpu.RowRemapFailure),
	"gpu_recovery_action reset_status.reset_required": says(gpu.ResetRequired),

	"clocks_event_reasons.active":                      {role: mask, field: dcgm.ThrottleMask},
	"clocks_event_reasons.sw_power_cap":                says(gpu.ThrottlePowerCap),
	"clocks_event_reasons.hw_slowdown":                 says(gpu.ThrottleHWSlowdown),
	"clocks_event_reasons.sw_thermal_slowdown":         says(gpu.ThrottleSWThermal),
	"clocks_event_reasons.hw_thermal_slowdown":         says(gpu.ThrottleHWThermal),
	"clocks_event_reasons.hw_power_brake_slowdown":     says(gpu.ThrottlePowerBrake),
	"clocks_event_reasons.applications_clocks_setting": says(gpu.ThrottleApplicationClocks),
	"clocks_event_reasons.sync_boost":                  says(gpu.ThrottleSyncBoost),
})

// monitorColumns has the headings of dmon and pmon.
var monitorColumns = byEachName(map[string]column{
	"date time timestamp": is(timePart),
	"gpu":                 is(index),
	"gi gi_id":            is(instance),
	"pid":                 is(pid),
	"command":             is(processName),

	"type jpg ofa bar1 ccpm pviol intutil ci ci_id": is(ignored),

	// sm is the share of time with a kernel running, which is utilization. The SMs' activity is smutil.
	"sm":         holds(gpu.Utilization, percent),
	"mem":        holds(gpu.MemoryController, percent),
	"enc":        holds(gpu.EncoderUtilization, percent),
	"dec":        holds(gpu.DecoderUtilization, percent),
	"pwr":        holds(gpu.Power, watts),
	"gtemp temp": holds(gpu.Temperature, celsius),
	"mtemp":      holds(gpu.MemoryTemperature, celsius),
	"tviol":      says(gpu.ThrottleSWThermal),
	"mclk":       holds(gpu.MemoryClock, hertz),
	"pclk":       holds(gpu.SMClock, hertz),
	"fb":         holds(gpu.MemoryUsed, memory),
	"sbecc":      holds(gpu.ECCCorrected, count),
	"dbecc":      holds(gpu.ECCUncorrected, count),
	"pci":        holds(gpu.PCIeReplays, count),
	"rxpci":      standsIn(gpu.PCIeReceive, traffic),
	"txpci":      standsIn(gpu.PCIeTransmit, traffic),

	// These come with --gpm-metrics.
	"gract":  holds(gpu.Graphics, percent),
	"smutil": holds(gpu.SM, percent),
	"smocc":  holds(gpu.SMOccupancy, percent),
	"mmaact": holds(gpu.Tensor, percent),
	"dram":   holds(gpu.DRAM, percent),
	"fp64":   holds(gpu.FP64, percent),
	"fp32":   holds(gpu.FP32, percent),
	"fp16":   holds(gpu.FP16, percent),
	"pcirx":  holds(gpu.PCIeReceive, traffic),
	"pcitx":  holds(gpu.PCIeTransmit, traffic),
	"nvlrx":  holds(gpu.NVLinkReceive, traffic),
	"nvltx":  holds(gpu.NVLinkTransmit, traffic),
})

var unitSuffix = regexp.MustCompile(`_?(%)$|_(pct|percent|mib|mb|gib|gb|bytes|w|watts|mw|c|celsius|mhz|s|sec|seconds|utc|iso)$`)

func isPunctuation(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '%' }

// normalize makes "Memory Used [MiB]" and "memory.used_mib" the same. Drivers before 535 say throttle for event.
func normalize(name string) string {
	name = strings.Join(strings.FieldsFunc(strings.ToLower(name), isPunctuation), "_")
	return strings.Replace(name, "clocks_throttle_", "clocks_event_", 1)
}

// lookup returns the column that a heading names, with the unit that follows the name.
func lookup(table map[string]column, heading string) column {
	name := normalize(heading)
	c, known := table[name]
	if known {
		c.name = heading
		return c
	}
	if unit := unitSuffix.FindStringSubmatch(name); unit != nil {
		c = table[strings.TrimSuffix(name, unit[0])]
		c.unit = unit[1] + unit[2]
	}
	if c.quantity != nil && c.quantity.scales[c.unit] == 0 { // mem_used_pct is not mem_used.
		c = column{}
	}
	if c.role == unknown && ownName.MatchString(heading) {
		c.role = ignored
	}
	c.name = heading
	return c
}

// ownName matches the families of nvidia-smi's fields that grow with each driver, and mostly have no metric.
var ownName = regexp.MustCompile(`(?i)^(pcie?|vgpu_\w+|accounting|driver_model|inforom|gom|clocks\w*|encoder|ecc|dramEncryption|` +
	`retired_pages|remapped_rows|module|power_smoothing|mig|gsp|c2c|protected_memory|fabric|platform|reset_status)\.`)
