package device

// Shares splits a whole-GPU value, such as energy or PCIe traffic, among the
// GPU's processes. The driver has no such value per process, so with more
// than one process the result is an estimate.
//
// Each share is the process's utilization over the sum of all utilizations. A
// process whose utilization is unknown gets the mean of the known ones. If no
// process was active, or nothing is known, the shares are equal. They always
// add up to 1.
func Shares(processes []Process) []float64 {
	var sum, known float64
	for _, p := range processes {
		if p.Utilization.OK {
			sum += p.Utilization.Value
			known++
		}
	}
	n := float64(len(processes))
	shares := make([]float64, len(processes))
	for i, p := range processes {
		shares[i] = 1 / n
		if sum > 0 && p.Utilization.OK {
			shares[i] = p.Utilization.Value / sum * known / n
		}
	}
	return shares
}
