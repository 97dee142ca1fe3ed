package nvmlsource

import (
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// spotSampler reads PCIe throughput on cards without GPM. The call blocks for a
// 20 ms window per direction and sees only that window, so it runs beside the
// worker and its byte counts are estimates.
//
// The driver's PCIe byte counters are no alternative: they are 32 bits wide, and
// a busy link wraps them several times between two rounds.
type spotSampler struct {
	wake chan struct{}
	// maxAge is how long a reading stands in for a newer one.
	maxAge time.Duration

	mu     sync.Mutex
	at     time.Time
	latest [2]opt.Float
	rates  [2]opt.Mean
	bytes  [2]opt.Float
}

var spotCounters = [2]nvml.PcieUtilCounter{nvml.PCIE_UTIL_RX_BYTES, nvml.PCIE_UTIL_TX_BYTES}

func startSpotSampler(r *gpuReader) *spotSampler {
	s := &spotSampler{wake: make(chan struct{}, 1), maxAge: r.session.options.Interval + hangAfter}
	c := &caller{session: r.session, since: &r.worker.spotSince, model: r.model, id: r.id}
	h := r.handle()
	r.session.goroutines.Go(func() {
		for {
			select {
			case <-c.session.stop:
				return
			case <-s.wake:
				s.sample(c, h)
			}
		}
	})
	return s
}

func (s *spotSampler) sample(c *caller, h nvml.Device) {
	c.begin(request{})
	var rates [2]opt.Float
	for i, counter := range spotCounters {
		// NVML says KB/s without defining it. An H100 counts 1000 bytes.
		rates[i] = number(c, callPCIe, func() (uint32, nvml.Return) { return h.GetPcieThroughput(counter) }).Times(1000)
	}
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, rate := range rates {
		s.rates[i].Add(rate)
		if elapsed := now.Sub(s.at); rate.OK && elapsed < s.maxAge {
			s.bytes[i] = opt.Some(s.bytes[i].Value + rate.Value*elapsed.Seconds())
		}
	}
	s.latest, s.at = rates, now
}

// read hands over what has been sampled, and starts the next sample.
func (s *spotSampler) read(round device.Round, values *gpu.Values, reading *device.Reading) {
	select {
	case s.wake <- struct{}{}:
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if round.Now.Sub(s.at) > s.maxAge {
		s.latest = [2]opt.Float{}
	}
	reading.PCIeSpot = true
	if round.Full {
		values.Set(gpu.PCIeReceive, s.rates[0].Take().Or(s.latest[0]))
		values.Set(gpu.PCIeTransmit, s.rates[1].Take().Or(s.latest[1]))
		reading.PCIeBytes, s.bytes = s.bytes, [2]opt.Float{}
	}
}
