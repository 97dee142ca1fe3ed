package alloc

import (
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device/nvidia"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
)

// grant is what a scheduler has allocated to one holder.
type grant struct {
	key gpu.Holder
	// shares holds the holder's part of each GPU by its ID.
	shares map[string]float64
	// incomplete says that the holder has more, which could not be matched to a GPU.
	incomplete bool
	// used holds the IDs of the GPUs that its processes have been on.
	used map[string]bool
}

func (p *placement) addGrant(holder gpu.Holder) *grant {
	g := &grant{key: keyOf(holder), shares: map[string]float64{}, used: p.remember(holder, p.now).used}
	p.grants = append(p.grants, g)
	return g
}

// grantPods matches the kubelet's device ids to GPUs.
func (p *placement) grantPods() {
	for _, pod := range p.pods.Load().pods {
		if len(pod.Devices) == 0 {
			continue
		}
		// Such a pod has all of its node's GPUs, and only SLURM knows which of them are held.
		if r := p.remember(pod.Holder, p.now); pod.Slurmd || r.runsJobs {
			p.unmatched = p.unmatched || p.jobs.Unasked
			continue
		}
		g := p.addGrant(pod.Holder)
		for _, id := range pod.Devices {
			if d := nvidia.AllocatedDevice(id, p.devices); d != nil {
				g.shares[d.ID] = 1
				continue
			}
			g.incomplete = true
			// dcgm-exporter gives no minor numbers, but names the pods itself.
			if !p.sourceNamesHolders {
				p.unmatched = true
				p.findings.observe(unknownDevice, "", zap.String("device", id), zap.Stringer("holder", pod.Holder))
			}
		}
	}
}

// grantJobs matches SLURM's GRES indices to GPUs.
func (p *placement) grantJobs() {
	if len(p.jobs.Running) == 0 {
		return
	}
	for _, job := range p.jobs.Running {
		r := p.remember(job.Holder, p.now)
		if r.indices != nil && !maps.Equal(r.indices, job.Shares) {
			clear(r.used) // It has been requeued.
		}
		r.indices = job.Shares
	}
	numbering := p.numbering()
	for _, job := range p.jobs.Running {
		g := p.addGrant(job.Holder)
		g.incomplete = job.Unreadable != ""
		for index, share := range job.Shares {
			if index < len(numbering) && numbering[index] != nil {
				d := numbering[index]
				g.shares[d.ID] += share / float64(max(len(d.Aliases), 1))
				continue
			}
			g.incomplete = true
			// From inside a job, the GPUs of the other jobs are out of sight.
			hidden := len(numbering) > 0 && index < p.jobs.Layout.DeviceFiles && p.jobs.Layout.Hides(p.devices)
			if hidden {
				p.findings.notices.Inform(hiddenGPUs)
			} else {
				p.unmatched = true
				p.findings.observe(unknownIndex, "", zap.Int("index", index), zap.Stringer("holder", job.Holder))
			}
		}
	}
}

// numbering returns the device of each GRES index, in the order that fits the jobs' processes.
// Another order than the present one must explain all of them, since a job can also just ignore its allocation.
func (p *placement) numbering() []*gpu.Device {
	inOrder := func(order slurm.Order) []*gpu.Device {
		layout := p.jobs.Layout
		layout.Order = order
		return layout.Numbering(p.devices)
	}
	configured := p.jobs.Layout.Order
	numbering := inOrder(configured)
	if p.order != nil {
		numbering = inOrder(*p.order)
	}
	if len(numbering) > 0 && !p.fits(numbering) {
		for order := range slurm.NumOrders {
			if other := inOrder(order); p.fits(other) {
				p.order = &order
				if order != configured {
					p.findings.notices.Report(otherOrder, zap.Stringer("order", order))
				}
				return other
			}
		}
	}
	err := p.jobs.Layout.Err
	if err != nil && p.order == nil && !slices.Equal(numbering, inOrder(slurm.WholeGPUsFirst)) {
		p.findings.observe(guessedOrder, "", zap.Error(err))
	}
	return numbering
}

// fits reports whether a numbering gives every job the GPUs that its processes have been on.
func (p *placement) fits(numbering []*gpu.Device) bool {
	for _, job := range p.jobs.Running {
		r := p.records[keyOf(job.Holder)]
		if len(job.Shares) == 0 || job.Unreadable != "" {
			continue
		}
		for id := range r.used {
			granted := false
			for index := range job.Shares {
				granted = granted || (index < len(numbering) && numbering[index] != nil && numbering[index].ID == id)
			}
			if !granted {
				return false
			}
		}
	}
	return true
}
