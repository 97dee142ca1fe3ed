package classify

import (
	"fmt"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

const (
	resetIt    = "Drain it, stop all that has the driver open and run nvidia-smi --gpu-reset, or reboot the node."
	coolIt     = "Check the fans and the inlet air."
	checkPower = "Check its power supply and cables."
	reseatIt   = "Reseat or test it once its jobs end."
	testIt     = "Test it once its jobs end."
)

// healthWords has a problem and its remedy for each gpu.health.reason.
var healthWords = map[string][2]string{
	"gpu_lost":              {"does not answer", "See dmesg for Xid lines; it may need a reset or a reboot."},
	"row_remap_failure":     {"has failed to remap a row of its memory", "Drain it, and ask the vendor to replace it."},
	"needs_reset":           {"needs a reset", resetIt},
	"ecc_uncorrected":       {"has had an uncorrected ECC error, and no reset since", resetIt},
	"xid":                   {"has had an Xid that calls for a reset, and no reset since", resetIt},
	"sensors_failed":        {"fails the driver's calls, so values are missing", "See dmesg for NVRM lines; it may need a reset."},
	"power_brake":           {"is slowed by the power brake", checkPower},
	"hw_slowdown":           {"is slowed by its hardware", checkPower},
	"low_clock":             {"works at a low clock", "Look for locked clocks with nvidia-smi -q -d CLOCK, then at its power supply."},
	"link_degraded":         {"has a degraded PCIe link or NVLink", reseatIt},
	"pcie_replay":           {"repeats many PCIe transfers", reseatIt},
	"row_remap_uncorrected": {"has few spare memory rows", testIt},
	"row_remap_corrected":   {"has few spare memory rows", testIt},
	"gpu_temperature":       {"is too hot", coolIt},
	"memory_temperature":    {"has memory that is too hot", coolIt},
	"thermal_slowdown":      {"is slowed by heat", coolIt},
}

// Words returns what is wrong, to follow a GPU's name, and a sentence on what to do. A later collector may know more reasons.
func (h Health) Words(v *gpu.Values) (problem, remedy string) {
	words, known := healthWords[h.Reason]
	if !known {
		return fmt.Sprintf("has the health %s (%s)", h.Level, h.Reason), "See `nvidia-smi -q` for its temperatures, links and error counters."
	}
	if facts := h.facts(v); len(facts) > 0 {
		words[0] += " (" + strings.Join(facts, ", ") + ")"
	}
	return words[0], words[1]
}

// facts returns the values that say which part to look at.
func (h Health) facts(v *gpu.Values) (all []string) {
	if xid := v.Get(gpu.FaultXidCode); xid.OK {
		all = append(all, fmt.Sprintf("Xid %.0f", xid.Value))
	}
	if h.Reason != "link_degraded" {
		return all
	}
	if narrowUnderLoad(v) {
		all = append(all, fmt.Sprintf("PCIe x%.0f of x%.0f", v.Get(gpu.PCIeWidth).Value, v.Get(gpu.PCIeWidthLimit).Value))
	}
	generation, limit := v.Get(gpu.PCIeGeneration), v.Get(gpu.PCIeGenerationLimit)
	if load(v).AtLeast(linkLoad) && generation.Below(limit.Value) {
		all = append(all, fmt.Sprintf("PCIe Gen%.0f of Gen%.0f", generation.Value, limit.Value))
	}
	if v.Get(gpu.FaultNVLinkErrors).AtLeast(1) {
		all = append(all, "NVLink errors")
	}
	if up := v.Get(gpu.NVLinksUp); up.OK && (len(all) == 0 || v.Get(gpu.FaultNVLinkDown).AtLeast(1)) {
		all = append(all, fmt.Sprintf("%.0f NVLinks up", up.Value))
	}
	return all
}
