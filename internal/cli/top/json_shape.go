package top

import "time"

// snapshotJSON is a line of `top --json`. docs/top.md describes the keys.
type snapshotJSON struct {
	Version     int           `json:"version"`
	Host        string        `json:"host"`
	Time        time.Time     `json:"time"`
	Simulated   bool          `json:"simulated"`
	Stale       bool          `json:"stale"`
	FromService bool          `json:"from_service"`
	GPUs        []gpuJSON     `json:"gpus"`
	Processes   []processJSON `json:"processes"`
	Engines     []engineJSON  `json:"engines"`
	Jobs        []jobJSON     `json:"jobs"`
	Findings    []findingJSON `json:"findings"`
}

type gpuJSON struct {
	ID              string       `json:"id"`
	Index           *int         `json:"index"`
	Name            string       `json:"name"`
	Parent          *string      `json:"parent"`
	Model           *string      `json:"model"`
	Stale           bool         `json:"stale"`
	Class           string       `json:"class"`
	Bottleneck      *string      `json:"bottleneck"`
	Health          *string      `json:"health"`
	HealthReason    *string      `json:"health_reason"`
	Utilization     number       `json:"utilization"`
	RealUtilization number       `json:"real_utilization"`
	FLOPUtilization number       `json:"estimated_flop_utilization"`
	SM              number       `json:"sm_activity"`
	Tensor          number       `json:"tensor_activity"`
	DRAM            number       `json:"dram_activity"`
	MemoryUsed      number       `json:"memory_used_bytes"`
	MemoryTotal     number       `json:"memory_total_bytes"`
	Power           number       `json:"power_watts"`
	PowerLimit      number       `json:"power_limit_watts"`
	Temperature     number       `json:"temperature_celsius"`
	PCIeReceive     number       `json:"pcie_receive_bytes_per_second"`
	PCIeTransmit    number       `json:"pcie_transmit_bytes_per_second"`
	NVLink          number       `json:"nvlink_bytes_per_second"`
	Holders         []holderJSON `json:"holders"`
}

type holderJSON struct {
	Scheduler *string `json:"scheduler"`
	Job       *string `json:"job"`
	ArrayJob  *string `json:"array_job"`
	ArrayTask *string `json:"array_task"`
	JobName   *string `json:"job_name"`
	User      *string `json:"user"`
	Account   *string `json:"account"`
	Namespace *string `json:"namespace"`
	Pod       *string `json:"pod"`
	PodUID    *string `json:"pod_uid"`
}

type processJSON struct {
	PID            int        `json:"pid"`
	Parent         *int       `json:"parent_pid"`
	WorkerOf       *int       `json:"worker_of"`
	Title          *string    `json:"title"`
	User           *string    `json:"user"`
	Job            *string    `json:"job"`
	Step           *string    `json:"step"`
	PodUID         *string    `json:"pod_uid"`
	Rank           *int       `json:"rank"`
	Engine         *string    `json:"engine"`
	Model          *string    `json:"model"`
	Command        *string    `json:"command"`
	Directory      *string    `json:"directory"`
	Notebook       *string    `json:"notebook"`
	Started        *time.Time `json:"started"`
	CPU            number     `json:"cpu_cores"`
	Memory         number     `json:"memory_bytes"`
	DiskRead       number     `json:"disk_read_bytes_per_second"`
	DiskWrite      number     `json:"disk_write_bytes_per_second"`
	IORead         number     `json:"io_read_bytes_per_second"`
	IOWrite        number     `json:"io_write_bytes_per_second"`
	DiskReadTotal  number     `json:"disk_read_bytes"`
	DiskWriteTotal number     `json:"disk_write_bytes"`
	IOReadTotal    number     `json:"io_read_bytes"`
	IOWriteTotal   number     `json:"io_write_bytes"`
	GPUs           []useJSON  `json:"gpus"`
}

type useJSON struct {
	ID            string `json:"id"`
	Memory        number `json:"memory_used_bytes"`
	Utilization   number `json:"utilization"`
	PCIeReceive   number `json:"pcie_receive_bytes_per_second"`
	PCIeTransmit  number `json:"pcie_transmit_bytes_per_second"`
	PCIeEstimated bool   `json:"pcie_estimated"`
}

type engineJSON struct {
	Engine     *string `json:"engine"`
	Model      *string `json:"model"`
	Address    string  `json:"address"`
	State      string  `json:"state"`
	PID        *int    `json:"pid"`
	OutputRate number  `json:"output_tokens_per_second"`
	Running    number  `json:"requests_running"`
	Waiting    number  `json:"requests_waiting"`
	KVCache    number  `json:"kv_cache_utilization"`
	FirstToken number  `json:"time_to_first_token_seconds"`
}

type findingJSON struct {
	Kind   string    `json:"kind"`
	GPU    *string   `json:"gpu"`
	PID    *int      `json:"pid"`
	Since  time.Time `json:"since"`
	Text   string    `json:"text"`
	Advice string    `json:"advice"`
}
