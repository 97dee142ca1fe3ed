package evidence

import (
	"slices"

	"github.com/gpuproc/gpuproc/internal/analysis/judge"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/store"
)

type cardKey struct{ host, id string }

// card is what a GPU did over all of the grid, whoever held it.
type card struct {
	host   string
	device gpu.Device
	judge.GPU
	// video is the use of its encoder and decoder, and counted the share of each step that has readings.
	video, counted judge.Track
	// faults has, by reason, the steps in which it was critical.
	faults map[string]judge.Track
	users  []*user
	seats  []*seat
}

// user is the processes of one role on a GPU.
type user struct {
	gpu.Holder
	rank   int
	title  string
	serves bool
	// servers are the PIDs of the engines that the processes work for.
	servers         []string
	memory, present judge.Track
	// utilization and watts split the GPU's work among its users.
	utilization, watts judge.Track
}

func (r *Reader) card(host string, device gpu.Device) *card {
	key := cardKey{host, device.ID}
	if r.cards[key] == nil {
		r.cards[key] = &card{host: host, device: device}
	}
	c := r.cards[key]
	if c.device.Model == "" && device.Model != "" {
		c.device = device
	}
	return c
}

func (r *Reader) ofCards(m *schema.Metric, how store.Reduce, take func(*card, store.Row), by ...string) store.Query {
	return store.Query{Metric: m, By: slices.Concat(DeviceAttributes, by), Reduce: how, Take: func(row store.Row) {
		take(r.card(row.Host, DeviceOf(&row)), row)
	}}
}

func (r *Reader) track(m *schema.Metric, how store.Reduce, of func(*card) *judge.Track, by ...string) store.Query {
	return r.ofCards(m, how, func(c *card, row store.Row) { *of(c) = Raise(*of(c), row.Values) }, by...)
}

func (r *Reader) limit(m *schema.Metric, of func(*card) *float64) store.Query {
	return r.ofCards(m, store.Peak, func(c *card, row store.Row) { *of(c) = max(*of(c), judge.Track(row.Values).Peak()) })
}

func with(q store.Query, key string, values ...string) store.Query {
	q.Key, q.Values = key, values
	return q
}

func (r *Reader) ofUsers(m *schema.Metric, how store.Reduce, take func(*user, store.Row)) store.Query {
	by := slices.Concat([]string{schema.AttrHWID, schema.AttrGPUIndex, schema.AttrInferenceEngine, schema.AttrInferenceServerPID},
		roleAttributes)
	return store.Query{Metric: m, By: by, Reduce: how, Take: func(row store.Row) {
		c := r.card(row.Host, DeviceOf(&row))
		u := &user{Holder: holderOf(&row), rank: number(row.Get(schema.AttrProcessRank)), title: row.Get(schema.AttrProcessTitle)}
		at := slices.IndexFunc(c.users, func(known *user) bool {
			return known.Holder == u.Holder && known.rank == u.rank && known.title == u.title
		})
		if at < 0 {
			at, c.users = len(c.users), append(c.users, u)
		}
		c.users[at].serves = c.users[at].serves || row.Get(schema.AttrInferenceEngine) != ""
		if pid := row.Get(schema.AttrInferenceServerPID); pid != "" && !slices.Contains(c.users[at].servers, pid) {
			c.users[at].servers = append(c.users[at].servers, pid)
		}
		take(c.users[at], row)
	}}
}

var units = map[string]func(*card) *judge.Track{
	"graphics": func(c *card) *judge.Track { return &c.Graphics }, "sm": func(c *card) *judge.Track { return &c.SM },
	"tensor": func(c *card) *judge.Track { return &c.Tensor }, "dram": func(c *card) *judge.Track { return &c.DRAM },
	"fp32": func(c *card) *judge.Track { return &c.FP32 }, "fp64": func(c *card) *judge.Track { return &c.FP64 },
}

func (r *Reader) activity(names ...string) store.Query {
	return with(r.ofCards(schema.GPUActivity, store.Mean, func(c *card, row store.Row) {
		if of := units[row.Get(schema.AttrGPUUnit)]; of != nil {
			*of(c) = Raise(*of(c), row.Values)
		}
	}, schema.AttrGPUUnit), schema.AttrGPUUnit, names...)
}

// firstQueries are for what every judgement needs. What they find decides on the further ones.
func (r *Reader) firstQueries() []store.Query {
	const task = schema.AttrHWGPUTask
	return []store.Query{
		with(r.track(schema.HWGPUUtilization, store.Mean, func(c *card) *judge.Track { return &c.Busy }, task), task, "general"),
		with(r.track(schema.HWGPUUtilization, store.Count, func(c *card) *judge.Track { return &c.counted }), task, "general"),
		r.activity("sm", "tensor", "dram", "fp32"),
		r.ofUsers(schema.ProcessGPUMemoryUsage, store.Peak, func(u *user, row store.Row) { u.memory = Raise(u.memory, row.Values) }),
		with(r.ofCards(schema.GPUHealth, store.Peak, func(c *card, row store.Row) {
			if c.faults == nil {
				c.faults = map[string]judge.Track{}
			}
			reason := row.Get(schema.AttrGPUHealthReason)
			c.faults[reason] = Raise(c.faults[reason], row.Values)
		}, schema.AttrGPUHealthLevel, schema.AttrGPUHealthReason), schema.AttrGPUHealthLevel, "crit"),
	}
}

func (r *Reader) furtherQueries() (queries []store.Query) {
	anySeat := func(holds func(*seat) bool) bool {
		return slices.ContainsFunc(r.jobs, func(j *Job) bool { return slices.ContainsFunc(j.seats, holds) })
	}
	// A MIG instance has no utilization, and lean.yaml keeps no activity.
	lacksUtilization := anySeat(func(s *seat) bool { return s.card.Busy == nil })
	if lacksUtilization {
		queries = append(queries, with(r.ofCards(schema.GPUActivity, store.Count, func(c *card, row store.Row) {
			if c.Busy == nil {
				c.counted = Raise(c.counted, row.Values)
			}
		}), schema.AttrGPUUnit, "graphics"))
	}
	if lacksUtilization || !r.Coarse {
		queries = append(queries, r.activity("graphics", "fp64"))
	}
	if !r.Coarse || !anySeat(func(s *seat) bool { return s.card.SM != nil }) {
		queries = append(queries, r.track(schema.GPURealUtilization, store.Mean, func(c *card) *judge.Track { return &c.Score }))
	}
	if anySeat((*seat).hasNeighbour) {
		queries = append(queries,
			r.ofUsers(schema.ProcessGPUUtilization, store.Mean, func(u *user, row store.Row) { u.utilization = Raise(u.utilization, row.Values) }),
			r.ofUsers(schema.ProcessGPUUtilization, store.Count, func(u *user, row store.Row) { u.present = Raise(u.present, row.Values) }))
	}
	if anySeat((*seat).hasNeighbour) && !r.Coarse {
		queries = append(queries, r.ofUsers(schema.ProcessGPUEnergy, store.Rate,
			func(u *user, row store.Row) { u.watts = add(u.watts, row.Values) }))
	}
	if r.Coarse {
		return queries
	}
	pcie := func(c *card) *judge.Track { return &c.PCIe }
	return slices.Concat(queries, r.crewQueries(), []store.Query{
		with(r.track(schema.HWGPUUtilization, store.Highest, func(c *card) *judge.Track { return &c.video }), schema.AttrHWGPUTask,
			"encoder", "decoder"),
		r.track(schema.HWPower, store.Mean, func(c *card) *judge.Track { return &c.Watts }),
		r.track(schema.HWGPUMemoryUsage, store.Peak, func(c *card) *judge.Track { return &c.MemoryUsed }),
		r.track(schema.GPUPCIeThroughput, store.Highest, pcie, schema.AttrNetworkIODirection),
		r.track(schema.GPUC2CThroughput, store.Highest, pcie),
		r.track(schema.GPUNVLinkThroughput, store.Highest, func(c *card) *judge.Track { return &c.NVLink }),
		with(r.track(schema.GPUClockFrequency, store.Mean, func(c *card) *judge.Track { return &c.Clock }), schema.AttrGPUClock, "sm"),
		with(r.track(schema.GPUThrottled, store.Highest, func(c *card) *judge.Track { return &c.Braked }),
			schema.AttrGPUThrottleReason, "hw_slowdown", "sw_thermal", "hw_thermal", "hw_power_brake"),
		with(r.limit(schema.GPUClockLimit, func(c *card) *float64 { return &c.ClockLimit }), schema.AttrGPUClock, "sm"),
		r.limit(schema.GPUPowerLimit, func(c *card) *float64 { return &c.PowerLimit }),
		r.limit(schema.HWGPUMemoryLimit, func(c *card) *float64 { return &c.MemoryLimit }),
	})
}

// seatProcesses gives seats to the users that have no allocation. Those present in a step share the GPU equally.
func (c *card) seatProcesses(seatOf func(Holding, gpu.Device) *seat) {
	// A process that has the GPU open and no more, as a display server does, holds none of it beside a job.
	const contextBytes = 1 << 30
	allocated, largest := len(c.seats), 0.0
	for _, u := range c.users {
		largest = max(largest, u.memory.Peak())
	}
	for _, u := range c.users {
		isBystander := u.memory.Peak() < contextBytes && (largest >= contextBytes || c.Busy.Peak() == 0)
		if isBystander || slices.ContainsFunc(c.seats[:allocated], func(s *seat) bool { return s.owns(u.Holder) }) {
			continue
		}
		if s := seatOf(Holding{Holder: u.Holder, Host: c.host, Program: u.title}, c.device); s != nil {
			s.only = append(s.only, u)
			for i := range u.memory {
				if u.memory.Has(i) {
					s.present[i], s.share[i] = c.counted.Or(i, 1), 1
				}
			}
		}
	}
	for _, s := range c.seats[allocated:] {
		for i := range s.share {
			var holders float64
			for _, other := range c.seats {
				if other.present.At(i) > 0 {
					holders++
				}
			}
			s.share[i] /= max(holders, 1)
		}
	}
}
