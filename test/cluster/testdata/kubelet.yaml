apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
resolvConf: ""
volumePluginDir: /run/cluster/volume-plugins
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
