//go:build linux

package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// figure is one result of one measurement.
type figure struct {
	row   string
	value float64
	// overDirect rows show what a contender adds to the figure for no proxy.
	overDirect bool
	// informative rows get no ratio: the load's own core limits them.
	informative bool
}

type row struct {
	figure
	// samples has each contender's value in each round.
	samples map[string][]float64
}

type table []row

func (t *table) add(contender string, figures []figure) {
	for _, f := range figures {
		i := slices.IndexFunc(*t, func(r row) bool { return r.row == f.row })
		if i < 0 {
			i, *t = len(*t), append(*t, row{f, map[string][]float64{}})
		}
		(*t)[i].samples[contender] = append((*t)[i].samples[contender], f.value)
	}
}

func (r row) values(contender string) []float64 {
	values := slices.Clone(r.samples[contender])
	if r.overDirect && contender != direct {
		for round := range values {
			values[round] -= r.samples[direct][round]
		}
	}
	return values
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// ratio compares within each round, and gives the median with the range.
func (r row) ratio(ours, peer string) string {
	ratios := r.values(ours)
	for round, theirs := range r.values(peer) {
		ratios[round] /= theirs
	}
	if r.informative || slices.Min(r.values(peer)) <= 0 {
		return ""
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
}

// print writes Markdown, with the ratios of the first contender to its other builds and to its peers.
func (t table) print(w io.Writer, field []contender) {
	header := []string{"Median"}
	var pairs [][2]string
	for _, c := range field {
		header = append(header, c.name)
		if ours := field[0].name; c.name != ours && (c.binary != "" || c.name == haproxy || c.name == nginx) {
			pairs = append(pairs, [2]string{ours, c.name})
		}
	}
	for _, pair := range pairs {
		header = append(header, pair[0]+" ÷ "+pair[1])
	}
	fmt.Fprintf(w, "| %s |\n|%s\n", strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	for _, r := range t {
		cells := []string{r.row}
		for _, c := range field {
			cell := ""
			if values := r.values(c.name); len(values) > 0 {
				cell = strconv.FormatFloat(median(values), 'f', decimals(median(values)), 64)
			}
			if r.overDirect && c.name == direct {
				cell = "(" + cell + " in all)"
			}
			cells = append(cells, cell)
		}
		for _, pair := range pairs {
			cells = append(cells, r.ratio(pair[0], pair[1]))
		}
		fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
	}
}

func decimals(value float64) int {
	if value < 2 {
		return 2
	}
	return 1
}
