package replay

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/smi"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// desktop takes the programs that only draw out of nvidia-smi's pages. A page has no utilization by process, so nothing
// else would tell an X server or a browser from a second job.
type desktop struct {
	*Reader
	// types holds the type of each process whose row is not complete yet.
	types map[int]string
}

// These match a PID and its type.
var (
	typeInTable = regexp.MustCompile(`\s(\d+)\s+(G|C\+G)\s`)
	typeInXML   = regexp.MustCompile(`<pid>(\d+)</pid>\s*<type>(G|C\+G)</type>`)
)

func (d *desktop) learn(pattern *regexp.Regexp, text string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		if pid, err := strconv.Atoi(match[1]); err == nil && len(d.types) < maxTickRows {
			d.types[pid] = match[2]
		}
	}
}

func (d *desktop) leaveOut(rows []*smi.Row) []*smi.Row {
	if len(rows) == 0 {
		return nil
	}
	defer clear(d.types)
	return slices.DeleteFunc(rows, func(row *smi.Row) bool {
		// Windows calls every program with a window C+G, and gives no memory for it.
		draws := d.types[row.PID] == "G" || (d.types[row.PID] == "C+G" && !row.Fields[gpu.MemoryUsed].OK)
		if draws {
			d.report(notice.Notice{
				Key: KeyDesktop, Problem: " lists programs that only draw, such as a desktop's. They count in their GPU's values, and are not shown.",
			})
		}
		return draws
	})
}
