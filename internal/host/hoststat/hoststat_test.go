package hoststat

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

func TestNoByteCountsTwice(t *testing.T) {
	files := map[string]string{
		"proc/1/net/dev":                                              "heading\nheading\n",
		"sys/class/net/eth0/device":                                   "",
		"sys/class/net/bond0/lower_eth0":                              "",
		"sys/class/net/ib0/device":                                    "",
		"sys/class/net/ib0/type":                                      "32\n",
		"sys/block/sda/device":                                        "",
		"sys/block/nvme0n1/device":                                    "",
		"sys/block/nvme0c0n1/device":                                  "",
		"sys/block/md0/size":                                          "",
		"sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data":  "10\n",
		"sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data": "20\n",
	}
	for _, name := range []string{"lo", "eth0", "bond0", "veth1", "ib0"} {
		files["proc/1/net/dev"] += name + ": 100 0 0 0 0 0 0 0 200 0 0 0 0 0 0 0\n"
	}
	for _, name := range []string{"sda", "sda1", "md0", "loop0", "nvme0n1", "nvme0c0n1"} {
		files["proc/diskstats"] += fmt.Sprintf("8 0 %s 1 0 2 0 1 0 4 0 0 0 0\n", name)
	}
	h := New(testkit.WriteFiles(t, t.TempDir(), files))

	nics, err := h.Network(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []Traffic{{"eth0", [2]uint64{100, 200}}}, nics)
	assert.Equal(t, []Traffic{{"mlx5_0:1", [2]uint64{40, 80}}}, h.InfiniBand())
	disks, err := h.Disks()
	require.NoError(t, err)
	assert.Equal(t, []Traffic{{"sda", [2]uint64{1024, 2048}}, {"nvme0c0n1", [2]uint64{1024, 2048}}}, disks)
}
