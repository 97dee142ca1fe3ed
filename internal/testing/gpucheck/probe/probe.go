package probe

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// prober makes its calls one after the other, from one goroutine.
type prober struct {
	out      *json.Encoder
	instance string
	// usageSince is the newest timestamp of a utilization sample so far.
	usageSince uint64
}

// ask makes a call, if the library has its symbol, and writes the answer.
func ask[T any](p *prober, symbol, argument string, call func() (T, nvml.Return)) (value T, ok bool) {
	began, ret := time.Now(), nvml.ERROR_FUNCTION_NOT_FOUND
	if nvml.Extensions().LookupSymbol(symbol) == nil {
		began = time.Now()
		value, ret = call()
	}
	p.write(Answer{At: began, Symbol: symbol, Argument: argument, Return: int(ret), Took: time.Since(began)}, value)
	return value, ret == nvml.SUCCESS
}

func (p *prober) write(a Answer, value any) {
	encoded, err := json.Marshal(value)
	if err != nil { // JSON has no NaN.
		encoded = []byte(strconv.Quote(fmt.Sprint(value)))
	}
	a.Value, a.Instance = encoded, p.instance
	_ = p.out.Encode(a) // If the check has gone, nobody is left to tell.
}

// Run writes the answers of the GPU with this UUID to out, as JSON lines. With a length of 0 it asks for everything
// once. Otherwise it repeats for that long the calls whose answers change with the load.
func Run(uuid string, length time.Duration, out io.Writer) error {
	p := &prober{out: json.NewEncoder(out)}
	began := time.Now()
	ret := nvml.Init()
	p.write(Answer{At: began, Symbol: "nvmlInit_v2", Return: int(ret), Took: time.Since(began)}, nil)
	if ret != nvml.SUCCESS {
		return fmt.Errorf("nvmlInit_v2 gives NVML error %d", int(ret))
	}
	defer func() { _ = nvml.Shutdown() }()

	var chosen nvml.Device
	var all []nvml.Device
	count, _ := ask(p, "nvmlDeviceGetCount_v2", "", nvml.DeviceGetCount)
	for i := range count {
		d, ret := nvml.DeviceGetHandleByIndex(i)
		if ret != nvml.SUCCESS {
			p.write(Answer{At: time.Now(), Symbol: "nvmlDeviceGetHandleByIndex_v2", Argument: strconv.Itoa(i), Return: int(ret)}, nil)
			continue
		}
		all = append(all, d)
		if id, _ := ask(p, "nvmlDeviceGetUUID", strconv.Itoa(i), d.GetUUID); id == uuid {
			chosen = d
		}
	}
	switch {
	case chosen == nil:
		return fmt.Errorf("the driver does not show %s", uuid)
	case length == 0:
		p.survey(chosen)
		p.surveyMIG(all)
	default:
		p.watch(chosen, length)
	}
	return nil
}

// The highest ids that the survey tries. They lie a little above those that NVML's header defines.
const lastField, lastGPMMetric = 300, 270

func (p *prober) survey(d nvml.Device) {
	ask(p, "nvmlSystemGetDriverVersion", "", nvml.SystemGetDriverVersion)
	ask(p, "nvmlSystemGetNVMLVersion", "", nvml.SystemGetNVMLVersion)
	p.askFixed(d)
	p.askChanging(d)
	for id := uint32(1); id <= lastField; id++ {
		p.askField(d, id)
	}
	g := p.openGPM(d)
	defer g.close()
	// The header asks for more than 100 ms between two samples.
	for _, spacing := range []time.Duration{20, 50, 95, 110} {
		g.sample()
		time.Sleep(spacing * time.Millisecond)
		g.sample()
		g.metric(uint32(nvml.GPM_METRIC_SM_UTIL), fmt.Sprintf("2 after %d ms", spacing))
	}
	for id := uint32(1); id <= lastGPMMetric; id++ {
		g.metric(id, fmt.Sprint(id))
	}
}

// surveyMIG asks the first MIG instance on the host, if there is one.
func (p *prober) surveyMIG(devices []nvml.Device) {
	for i, d := range devices {
		modes, _ := ask(p, "nvmlDeviceGetMigMode", strconv.Itoa(i), func() ([2]int, nvml.Return) {
			current, pending, ret := d.GetMigMode()
			return [2]int{current, pending}, ret
		})
		const maxSlots = 8
		for slot := 0; modes[0] == nvml.DEVICE_MIG_ENABLE && slot < maxSlots; slot++ {
			instance, ret := d.GetMigDeviceHandleByIndex(slot)
			if ret == nvml.SUCCESS {
				p.instance = fmt.Sprintf("GPU %d slot %d", i, slot)
				p.askFixed(instance)
				p.askChanging(instance)
				return
			}
		}
	}
}

// watchedGPMMetrics are graphics, SM, tensor and DRAM activity; PCIe, NVLink and C2C rates; and PCIe counters.
var watchedGPMMetrics = []uint32{1, 2, 5, 10, 20, 21, 60, 61, 100, 101, 255, 256}

// watch spends its last third on polling counters quickly, which shows how often they change and where they wrap.
func (p *prober) watch(d nvml.Device, length time.Duration) {
	g := p.openGPM(d)
	defer g.close()
	g.sample()
	for began, rounds := time.Now(), 0; rounds < 3 || time.Since(began) < length*2/3; rounds++ {
		next := time.After(200 * time.Millisecond)
		p.askChanging(d)
		<-next
		g.sample()
		for _, id := range watchedGPMMetrics {
			g.metric(id, fmt.Sprint(id))
		}
	}
	for began, rounds := time.Now(), 0; rounds < 3 || time.Since(began) < length/3; rounds++ {
		ask(p, Energy, "polled", d.GetTotalEnergyConsumption)
		p.askField(d, nvml.FI_DEV_PCIE_COUNT_TX_BYTES)
		p.askField(d, nvml.FI_DEV_PCIE_COUNT_RX_BYTES)
		time.Sleep(3 * time.Millisecond)
	}
}
