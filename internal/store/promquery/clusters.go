package promquery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"
)

const (
	// Cluster is the label by which a site tells apart the clusters on one server.
	Cluster = "cluster"
	// PlaceLabels is HostLabels for a server on which clusters may share host names.
	PlaceLabels = HostLabels + ", " + Cluster

	gpuID = "hw_id"
)

// Place is a host in its cluster.
type Place struct{ Cluster, Host string }

func labelledPlace(labels model.Metric) Place { return Place{string(labels[Cluster]), Host(labels)} }

// Clusters says where series come from. Its zero value is for a server with one cluster.
type Clusters struct {
	several bool
	// renamed has the cluster of each host that has had another value of the label.
	renamed map[Place]string
	// shared has the host names that several clusters use.
	shared map[string]bool
	// Qualify has HostName give the cluster of every host, if there are several.
	Qualify bool
}

// Clusters finds the clusters that have a selector's series in a time range. Some of each host's series should be of a GPU,
// which tells a host whose label has changed from two hosts of one name. Such a host keeps the label that it has at a time.
func (c *Client) Clusters(ctx context.Context, selector string, from, to, at time.Time) (Clusters, error) {
	series, err := c.Series(ctx, []string{selector}, from, to)
	gpus, labelled := map[Place][]model.LabelValue{}, map[string]bool{}
	for _, labels := range series {
		place := labelledPlace(model.Metric(labels))
		labelled[place.Cluster] = true
		if labels[gpuID] != "" || gpus[place] == nil {
			gpus[place] = slices.DeleteFunc(append(gpus[place], labels[gpuID]), func(id model.LabelValue) bool { return id == "" })
		}
	}
	if err != nil || len(labelled) < 2 {
		return Clusters{}, err
	}
	vector, err := c.Instant(ctx, fmt.Sprintf("group by (%s) (count_over_time(%s[5m]))", PlaceLabels, selector), at)
	present := map[Place]int{}
	for _, s := range vector {
		present[labelledPlace(s.Metric)] = 1
	}
	preferred := func(a, b Place) int { return cmp.Or(present[b]-present[a], cmp.Compare(b.Cluster, a.Cluster)) }
	return clustersOf(slices.SortedFunc(maps.Keys(gpus), preferred), gpus), err
}

// clustersOf gives each host the first of its places.
func clustersOf(places []Place, gpus map[Place][]model.LabelValue) Clusters {
	c := Clusters{renamed: map[Place]string{}, shared: map[string]bool{}}
	namesakes := map[string][]Place{}
	for _, place := range places {
		same := slices.IndexFunc(namesakes[place.Host], func(other Place) bool {
			if len(gpus[place]) == 0 || len(gpus[other]) == 0 {
				return place.Cluster == "" || other.Cluster == ""
			}
			return slices.ContainsFunc(gpus[place], func(id model.LabelValue) bool { return slices.Contains(gpus[other], id) })
		})
		if same >= 0 {
			c.renamed[place] = namesakes[place.Host][same].Cluster
			continue
		}
		namesakes[place.Host] = append(namesakes[place.Host], place)
		c.shared[place.Host] = len(namesakes[place.Host]) > 1
		c.several = c.several || place.Cluster != places[0].Cluster
	}
	return c
}

// Of returns the place of a series. Its cluster is empty unless there are several.
func (c Clusters) Of(labels model.Metric) Place {
	place := labelledPlace(labels)
	if cluster, ok := c.renamed[place]; ok {
		place.Cluster = cluster
	}
	if !c.several {
		place.Cluster = ""
	}
	return place
}

// Labels returns those that Of needs to tell a series' cluster.
func (c Clusters) Labels() string {
	if c.several && len(c.renamed) > 0 {
		return PlaceLabels
	}
	return Cluster
}

// HostName returns a name that only the host of a series has: CLUSTER/HOST where several clusters use its own.
func (c Clusters) HostName(labels model.Metric) string {
	place := c.Of(labels)
	if (c.Qualify || c.shared[place.Host]) && place.Cluster != "" && place.Host != "" {
		return place.Cluster + "/" + place.Host
	}
	return place.Host
}
