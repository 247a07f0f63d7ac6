package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// chooseKinds returns the kinds of fault that -kinds asks for: those that are
// dealt to the world, and those that are dealt to the banks.
func chooseKinds(t *testing.T) (ofWorld, ofBanks []string) {
	all := slices.Concat(kindsOf(worldFaults), kindsOf(bankFaults))
	chosen := all
	if *kinds != "" {
		chosen = strings.Split(*kinds, ",")
	}
	for _, kind := range chosen {
		switch {
		case worldFaults[kind] != nil:
			ofWorld = append(ofWorld, kind)
		case bankFaults[kind] != nil:
			ofBanks = append(ofBanks, kind)
		default:
			t.Fatalf("%q is not a kind of fault; choose from %s", kind, strings.Join(all, ","))
		}
	}
	return ofWorld, ofBanks
}

func kindsOf[F any](faults map[string]F) []string { return slices.Sorted(maps.Keys(faults)) }

// A deck hands out kinds of fault in shuffled rounds, each of which has every
// kind once. It is safe for concurrent use.
type deck struct {
	t     *testing.T
	kinds []string
	limit int // how many faults to hand out, if -faults is set

	mu     sync.Mutex
	random *rand.Rand
	round  []string // what is left of this round
	end    time.Time
	drawn  int
	dealt  map[string]int
}

// newDecks gives the world and the banks half of -faults each, unless one of
// them has no kinds.
func newDecks(t *testing.T) (ofWorld, ofBanks *deck) {
	worldKinds, bankKinds := chooseKinds(t)
	share := *faults / 2
	if worldKinds == nil {
		share = *faults
	} else if bankKinds == nil {
		share = 0
	}
	newDeck := func(kinds []string, limit int) *deck {
		return &deck{t: t, kinds: kinds, limit: limit, random: rand.New(rand.NewPCG(*seed, 0)), dealt: map[string]int{}}
	}
	return newDeck(worldKinds, *faults-share), newDeck(bankKinds, share)
}

// draw returns the next kind, or "" once the run is over or the test has failed.
func (d *deck) draw() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.drawn == 0 {
		d.end = time.Now().Add(*duration)
	}
	over := d.drawn > 0 && len(d.round) == 0 && !time.Now().Before(d.end)
	if *faults > 0 {
		over = d.drawn == d.limit
	}
	if over || d.t.Failed() {
		return ""
	}
	if len(d.round) == 0 {
		d.round = slices.Clone(d.kinds)
		d.random.Shuffle(len(d.round), func(i, j int) { d.round[i], d.round[j] = d.round[j], d.round[i] })
	}
	kind := d.round[0]
	d.round = d.round[1:]
	d.drawn++
	return kind
}

// count notes that a fault has been dealt and checked.
func (d *deck) count(kind string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dealt[kind]++
}

// tally says how many faults of each kind have been dealt.
func tally(decks ...*deck) string {
	var lines strings.Builder
	total := 0
	for _, d := range decks {
		for _, kind := range kindsOf(d.dealt) {
			fmt.Fprintf(&lines, "\n%6d %s", d.dealt[kind], kind)
			total += d.dealt[kind]
		}
	}
	return fmt.Sprintf("%d faults%s", total, &lines)
}
