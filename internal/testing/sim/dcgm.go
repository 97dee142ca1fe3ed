package sim

import (
	_ "embed" // for the script
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

//go:embed dcgmi.sh
var dcgmiScript string

// InstallDCGM gives the host a dcgmi that reports its world. It refuses the
// field ids in the host's file dcgm-refuses, and fails while dcgm-down exists.
func (h *Host) InstallDCGM() error {
	return errors.Join(h.Install("dcgmi", dcgmiScript), h.Update(func(*World) { h.dcgm = true }))
}

// writeDCGM writes what the script prints: the two discovery tables, and a line of id=value per entity.
func (h *Host) writeDCGM() error {
	var list, hierarchy, rows strings.Builder
	fmt.Fprintf(&list, "%d GPUs found.\n+--------+------+\n| GPU ID | Device Information |\n+--------+------+\n", len(h.world.GPUs))
	entity := 100
	for i, g := range h.world.GPUs {
		fmt.Fprintf(&list, "| %-6d | Name: %-60s|\n|        | PCI Bus ID: 00000000:%02X:00.0 |\n", i, g.Name, i)
		fmt.Fprintf(&list, "|        | Device UUID: %-53s|\n+--------+------+\n", g.UUID)
		fmt.Fprintf(&rows, "%d GPU %d %s\n", i, i, dcgmFields(g, g))
		if g.MIG {
			fmt.Fprintf(&hierarchy, "| GPU %-13d | GPU %s (EntityID: %d) |\n", i, g.UUID, i)
		}
		for _, instance := range g.Instances {
			entity--
			fmt.Fprintf(&hierarchy, "| -> I %d/%-10d | GPU Instance (EntityID: %d) |\n", i, instance.InstanceID, entity)
			fmt.Fprintf(&rows, "i:%d GPU-I %d %s\n", entity, entity, dcgmFields(instance, g))
		}
	}
	var errs []error
	for name, content := range map[string]string{"dcgm-l": list.String(), "dcgm-c": hierarchy.String(), "dcgm-rows": rows.String()} {
		path := filepath.Join(h.Dir, name)
		errs = append(errs, os.WriteFile(path+".new", []byte(content), 0o644), os.Rename(path+".new", path))
	}
	return errors.Join(errs...)
}

func dcgmFields(g, physical *GPU) string {
	l := g.Load()
	fields := fmt.Sprintf("100=%d 101=%d 112=%d 150=%d 155=%.3f 202=%d 250=%d 252=%d",
		physical.SMClockMHz, physical.MemoryClockMHz, physical.ClockReasons,
		physical.Temperature(), physical.Power(), physical.Fields[FieldPCIeReplays], g.Memory/MiB, g.MemoryUsed()/MiB)
	for id, value := range map[int]int{
		113: physical.MaxSMClockMHz, 151: physical.MemoryLimitCelsius, 152: physical.LimitCelsius,
		235: physical.MaxPCIeGeneration, 236: physical.MaxPCIeWidth, 237: physical.PCIeGeneration, 238: physical.PCIeWidth,
	} {
		if value > 0 {
			fields += fmt.Sprintf(" %d=%d", id, value)
		}
	}
	for id, nvmlID := range map[int]int{
		311: FieldECCUncorrected, 393: FieldRemapUncorrected, 395: FieldRemapFailure, 396: FieldRemapPending,
		1523: FieldRecoveryAction,
	} {
		if value, ok := physical.Fields[nvmlID]; ok {
			fields += fmt.Sprintf(" %d=%d", id, value)
		}
	}
	if physical.NVLinks > 0 {
		fields += fmt.Sprintf(" 409=0 419=0 429=%d 439=0", physical.NVLinkErrors)
	}
	if n := len(physical.Xids); n > 0 {
		fields += fmt.Sprintf(" 230=%d", physical.Xids[n-1])
	}
	if !physical.MIG {
		hostTraffic := " 1009=%.0f 1010=%.0f"
		if physical.C2C {
			hostTraffic = " 1009=0 1010=0 1076=%.0f 1078=%.0f"
		}
		fields += fmt.Sprintf(" 203=%.0f 204=%.0f 206=%.0f 207=%.0f", l.Utilization, l.DRAM, l.Encoder, l.Decoder)
		fields += fmt.Sprintf(hostTraffic, l.PCIeTx*MiB, l.PCIeRx*MiB)
	}
	if !g.MIG {
		fields += fmt.Sprintf(" 1001=%.3f 1002=%.3f 1004=%.3f 1005=%.3f 1006=%.3f 1007=%.3f",
			(l.Utilization-l.Copying)/100, l.SM/100, l.Tensor/100, l.DRAM/100, l.FP64/100, l.FP32/100)
	}
	return fields
}
