package manifest

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// Quantity is an amount in thousandths of a core or of a byte, which is as exact as Kubernetes is. Zero means unset.
type Quantity float64

// The usual units.
const (
	Millicore Quantity = 1
	Mebibyte  Quantity = 1000 << 20
)

var quantitySyntax = lazy.Regexp(`^([+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?)([numkMGTPE]|[KMGTPE]i)?$`)

// quantity is 0 if it is absent or not valid.
func quantity(v *yamldoc.Value) Quantity {
	match := quantitySyntax().FindStringSubmatch(strings.TrimSpace(v.Text()))
	if match == nil {
		return 0
	}
	number, _ := strconv.ParseFloat(match[1], 64) // 0 if it is not one
	if prefix, binary := strings.CutSuffix(match[2], "i"); binary {
		number *= math.Pow(1024, float64(1+strings.Index("KMGTPE", prefix)))
	} else if prefix != "" {
		number *= math.Pow(1000, float64(strings.Index("num kMGTPE", prefix)-len("num")))
	}
	return Quantity(math.Round(number * 1000))
}

// Resources reads one resource of a container or a pod. A request that is not given is the limit.
func Resources(v *yamldoc.Value, name string) (request, limit Quantity) {
	requested, limited := v.Get("resources", "requests", name), v.Get("resources", "limits", name)
	return quantity(cmp.Or(requested, limited)), quantity(limited)
}

// LimitRangeAgainst finds a LimitRange that would refuse the pod as a whole, or shutdownproxy's container in it, and the resource at fault.
func (w *Workload) LimitRangeAgainst() (limitRange Object, resource string) {
	ranges := w.set.limitRanges.get(w.namespace, "")
	own := slices.DeleteFunc(w.EveryContainer(), func(c Container) bool { return c.Name() != ProgramName })
	bounded := map[string][]Container{"Container": own, "Pod": w.Containers()}
	for _, name := range []string{"cpu", "memory", "ephemeral-storage"} {
		defaultRequest, defaultLimit := defaultsOf(ranges, name)
		for _, o := range ranges {
			for _, item := range o.Get("spec", "limits").Items() {
				containers := bounded[item.Get("type").Text()]
				var request, limit Quantity
				for _, c := range containers {
					requested, limited := c.Get("resources", "requests", name), c.Get("resources", "limits", name)
					request, limit = request+quantity(cmp.Or(requested, limited, defaultRequest)), limit+quantity(cmp.Or(limited, defaultLimit))
				}
				if len(containers) > 0 && !admits(item, name, request, limit) {
					return o, name
				}
			}
		}
	}
	return Object{}, ""
}

// defaultsOf returns what the API server gives a container that does not state a resource. It takes a missing default from the bounds.
func defaultsOf(ranges []Object, name string) (request, limit *yamldoc.Value) {
	for _, o := range ranges {
		for _, item := range o.Get("spec", "limits").Items() {
			if item.Get("type").Text() == "Container" {
				own := cmp.Or(item.Get("default", name), item.Get("max", name))
				request, limit = cmp.Or(item.Get("defaultRequest", name), own, item.Get("min", name), request), cmp.Or(own, limit)
			}
		}
	}
	return request, limit
}

func admits(item *yamldoc.Value, name string, request, limit Quantity) bool {
	least, most, ratio := quantity(item.Get("min", name)), quantity(item.Get("max", name)), quantity(item.Get("maxLimitRequestRatio", name))
	return request >= least && (most == 0 || max(request, limit) <= most) && (ratio == 0 || 1000*limit <= ratio*request) && (limit == 0 || request <= limit)
}
