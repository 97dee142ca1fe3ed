package gpuclassifyprocessor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// spelled turns the short names of the tables into points of gpuproc's. All others are dcgm-exporter's.
var spelled = map[string]string{
	"energy":     "hw.energy start=-9000",
	"new-energy": "hw.energy start=-100",
	"estimate":   "hw.energy gpu.attribution=estimated",
	"xid48":      "gpu.xid gpu.xid.code=48",
	"xid140":     "gpu.xid gpu.xid.code=140",
	"xid13":      "gpu.xid gpu.xid.code=13",
	"old-xid":    "gpu.xid gpu.xid.code=79 start=-5000",
	"ecc":        "hw.errors error.type=uncorrected",
	"replays":    "hw.errors error.type=pcie_replay",
	"nvlink":     "hw.errors error.type=nvlink",
	"up":         "gpu.nvlink.links gpu.nvlink.state=up",
	"reset":      "gpu.reset_required gpu.reset.reason=driver",
	"kept-xid":   "gpu.fault gpu.fault.kind=xid",
	"busy":       "hw.gpu.utilization hw.gpu.task=general",
	"gen":        "gpu.pcie.generation",
	"max-gen":    "gpu.pcie.generation.limit",
	"celsius":    "hw.temperature hw.sensor_location=gpu",
	"limit":      "gpu.temperature.limit hw.sensor_location=gpu",
}

func TestHealthOverTime(t *testing.T) {
	// Rounds are 30 s apart, and health_recovery is a minute. Each is written as its points and the reason.
	for name, rounds := range map[string][]string{
		"an Xid stays until the energy counter restarts": {
			"energy=100 none", "energy=200 xid48=1 xid", "energy=300 xid48=1 xid", "energy=400 xid48=1 xid",
			"energy=500 xid48=1 xid", "energy=7 xid48=1 none", "energy=99 xid48=2 xid",
		},
		"an Xid after the reset":            {"energy=100 none", "energy=7 xid140=1 xid", "energy=99 xid140=1 xid"},
		"no counter can show a reset":       {"xid48=1 xid", "xid48=1 xid", "xid48=1 none", "xid48=2 xid"},
		"estimated energy shows none":       {"estimate=9 xid48=1 xid", "estimate=1 xid48=1 xid", "estimate=9 xid48=1 none"},
		"an application's Xid":              {"energy=1 none", "energy=2 xid13=1 none"},
		"an old Xid without a reset":        {"energy=1 old-xid=1 xid"},
		"an old Xid and a reset":            {"new-energy=1 old-xid=1 none", "new-energy=2 old-xid=1 none", "new-energy=3 old-xid=2 xid"},
		"an Xid that the receiver has kept": {"energy=5 kept-xid=1 xid", "energy=6 kept-xid=1 xid", "energy=1 kept-xid=ended none"},
		"a slow link from the start":        {"busy=1 gen=2 max-gen=5 link_degraded", "busy=0 gen=2 max-gen=5 none"},
		"a slow link after a late start":    {"energy=1 none", "energy=2 busy=1 gen=2 max-gen=5 link_degraded"},
		"a job ends between two readings":   {"busy=1 gen=5 none", "busy=0.9 gen=1 none", "busy=0 gen=1 none"},
		"a link slows down":                 {"busy=1 gen=5 none", "busy=1 gen=2 none", "busy=1 gen=2 link_degraded"},
		"the receiver's fault outlasts health_recovery, and ends when it says so": {
			"none", "xid48=1 kept-xid=1 xid", "xid48=1 kept-xid=1 xid", "xid48=1 kept-xid=1 xid",
			"xid48=1 kept-xid=1 xid", "xid48=1 kept-xid=ended none",
		},
		"the receiver has seen a reload": {"energy=5 kept-xid=1 xid", "energy=9 kept-xid=ended none"},
		"only new ECC errors count": {
			"energy=1 ecc=3 none", "energy=2 ecc=4 ecc_uncorrected", "energy=3 ecc=4 ecc_uncorrected",
			"energy=4 ecc=4 ecc_uncorrected", "energy=5 ecc=0 none",
		},
		"the recovery action only raises the level": {"energy=1 reset=1 needs_reset", "energy=2 reset=0 xid48=1 xid"},
		"an exporter's old Xid": {
			"DEV_XID_ERRORS=79 none", "DEV_XID_ERRORS=79 none", "DEV_XID_ERRORS=48 xid", "DEV_XID_ERRORS=48 xid", "DEV_XID_ERRORS=48 none",
		},
		"an exporter's first Xid":       {"DEV_GPU_UTIL=0 none", "DEV_GPU_UTIL=0 DEV_XID_ERRORS=79 xid"},
		"an exporter seen only in part": {"DEV_GPU_UTIL=0 none", "DEV_GPU_UTIL=0 DEV_FB_USED=1 DEV_XID_ERRORS=79 none"},
		"an exporter's thermal bits":    {"DEV_CLOCK_THROTTLE_REASONS=4 none", "DEV_CLOCK_THROTTLE_REASONS=64 thermal_slowdown"},
		"replays by their rate":         {"replays=900 none", "replays=920 none", "replays=932 pcie_replay", "replays=940 none"},
		"a link goes down":              {"up=16 none", "up=18 none", "up=17 link_degraded", "up=17 link_degraded", "up=18 none"},
		"a link counts errors":          {"nvlink=5 none", "nvlink=6 link_degraded", "nvlink=6 link_degraded", "nvlink=6 none"},
		"temperature limits":            {"celsius=92 gpu_temperature", "celsius=92 limit=93 none", "celsius=80 limit=80 gpu_temperature"},
	} {
		for _, cut := range []bool{false, true} {
			b := newBench(t, func(c *Config) { c.HealthRecovery = time.Minute })
			var reason string
			for i, text := range rounds {
				words := strings.Fields(text)
				lines := healthLines(i*30, words[:len(words)-1])
				for len(lines) > 0 {
					n := len(lines)
					if cut {
						n = 1
					}
					for _, p := range b.send(lines[:n]...).Named("gpu.health").Live() {
						reason = p.Attributes["gpu.health.reason"]
					}
					lines = lines[n:]
				}
				assert.Equal(t, words[len(words)-1], reason, "%s, round %d, cut %v", name, i, cut)
			}
		}
	}
}

// healthLines adds a memory temperature, so that each round has a level.
func healthLines(second int, pairs []string) (lines []string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if point, ok := spelled[name]; ok {
			lines = append(lines, fmt.Sprintf("exporter %d %s hw.id=GPU-1 %s", second, point, value))
		} else {
			lines = append(lines, exported(second, "", pair)...)
		}
	}
	return append(lines, fmt.Sprintf("exporter %d hw.temperature hw.id=GPU-1 hw.sensor_location=memory 40", second))
}

func TestNoHealthLevelFromTrafficAlone(t *testing.T) {
	out := newBench(t, nil).send("a 0 gpu.nvlink.throughput hw.id=GPU-1 9", "a 0 hw.status hw.id=GPU-1 hw.state=failed 0")
	assert.Equal(t, "unknown", classOf(out))
	assert.Empty(t, out.Named("gpu.health"))
}
