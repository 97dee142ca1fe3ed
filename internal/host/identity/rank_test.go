package identity

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheRankComesFromTheInnermostLauncher(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=5 LOCAL_RANK=1":                                   "5",
		"RANK=9 SLURM_PROCID=1 SLURM_STEP_ID=0":                 "9",
		"SLURM_PROCID=0 SLURM_STEP_ID=0":                        "0",
		"SLURM_PROCID=0":                                        "",
		"OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=1":                 "3",
		"RANK=-1":                                               "",
		"RANK=captain SLURM_PROCID=2":                           "2",
		"RANK=0 WORLD_SIZE=2":                                   "0",
		"RANK=0 WORLD_SIZE=1 SLURM_PROCID=3":                    "",
		"SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1": "",
		"LOCAL_RANK=1 NODE_RANK=0":                              "1",
		"LOCAL_RANK=1 NODE_RANK=1":                              "",
		"LOCAL_RANK=1":                                          "",
	} {
		env := map[string]string{}
		for variable := range strings.FieldsSeq(variables) {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
		rank, _ := rankIn(env)
		assert.Equal(t, want, rank, variables)
	}
}
