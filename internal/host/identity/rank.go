package identity

import "strconv"

// rankVariables hold a process's global rank, the most telling first. Under `srun torchrun`, SLURM_PROCID is
// the launcher's number and RANK the trainer's.
var rankVariables = []string{"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}

// rankIn returns the rank that an environment gives, or "".
func rankIn(env map[string]string) string {
	for _, name := range rankVariables {
		// sbatch gives the batch script the number 0 and no step, whatever the script then starts.
		if name == "SLURM_PROCID" && env[name] == "0" && env["SLURM_STEP_ID"] == "" {
			continue
		}
		if rank, err := strconv.ParseUint(env[name], 10, 31); err == nil {
			return strconv.FormatUint(rank, 10)
		}
	}
	return ""
}

// findRank asks the parent about a process that has written its title over its environment.
func findRank(family []relative) string {
	for _, r := range family[:min(len(family), 2)] {
		env, _ := r.jobVariables()
		if rank := rankIn(env); rank != "" {
			return rank
		}
	}
	return ""
}
