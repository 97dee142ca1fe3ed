package identity

import (
	"slices"
	"strconv"
	"strings"
)

// launchers have the variables that hold a process's global rank and the number of ranks, the most telling first.
// Under `srun torchrun`, SLURM_PROCID is the launcher's number and RANK the trainer's.
var launchers = []launcher{
	{"RANK", "WORLD_SIZE"}, {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
	{"PMI_RANK", "PMI_SIZE"}, {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}, {"LOCAL_RANK", "WORLD_SIZE"},
}

type launcher struct{ rank, size string }

func isRankVariable(name string) bool {
	return name == "NODE_RANK" || slices.ContainsFunc(launchers, func(l launcher) bool { return name == l.rank || name == l.size })
}

// rankIn returns the rank that an environment gives. The only process of a run is no rank, and gives "".
func rankIn(env map[string]string) (rank string, given bool) {
	for _, l := range launchers {
		// sbatch gives the batch script the number 0 and no step, whatever the script then starts.
		if l.rank == "SLURM_PROCID" && env[l.rank] == "0" && env["SLURM_STEP_ID"] == "" {
			continue
		}
		// Lightning's own launcher sets only the local rank, which is the global one on the first host.
		if l.rank == "LOCAL_RANK" && env["NODE_RANK"] != "0" {
			continue
		}
		number, err := strconv.ParseUint(env[l.rank], 10, 31)
		switch {
		case err != nil:
		case number == 0 && env[l.size] == "1":
			return "", true
		default:
			return strconv.FormatUint(number, 10), true
		}
	}
	return "", false
}

// findRank asks the parent about a process that has written its title over its environment.
func findRank(family []relative) string {
	for _, r := range family[:min(len(family), 2)] {
		env, _ := r.jobVariables()
		if rank, given := rankIn(env); given {
			return rank
		}
	}
	return ""
}

// RunVariables are those that RunIn needs.
var RunVariables = []string{"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "PMIX_NAMESPACE"}

// RunIn returns what the ranks of one run share and those of another do not, or "" if an environment does not say.
// That is where they meet, as PyTorch has it, or else MPI's name for the run.
func RunIn(env map[string]string) string {
	if env["MASTER_PORT"] == "" {
		return env["PMIX_NAMESPACE"]
	}
	return strings.Join([]string{env["MASTER_ADDR"], env["MASTER_PORT"], env["WORLD_SIZE"]}, " ")
}
