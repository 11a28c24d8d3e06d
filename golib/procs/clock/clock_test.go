package clock

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestResumedClocksNeverGoBackAndLeapLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	below := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	someBoot := func() Reading {
		up := time.Minute + below(1000*time.Hour)
		return Reading{Monotonic: up, Coarse: up - below(Tick), Raw: up + below(maxDrift) - maxDrift/2, Boot: up + below(time.Hour)}
	}
	for range 10000 {
		then, now, delay := someBoot(), someBoot(), below(time.Minute)
		o := then.Resume(now, delay)
		leaps := Reading{
			now.Monotonic + delay + o.Monotonic - then.Monotonic, now.Coarse + delay + o.Monotonic - then.Coarse,
			now.Raw + delay + o.Monotonic - then.Raw, now.Boot + delay + o.Boot - then.Boot,
		}
		if min(leaps.Monotonic, leaps.Coarse, leaps.Raw) != 0 || leaps.Boot < leaps.Monotonic || leaps.Boot >= leaps.Monotonic+Tick || o.Boot%Tick != 0 {
			t.Fatalf("from %v to %v, offsets %v leap by %v", then, now, o, leaps)
		}
	}
}

func TestARawClockThatHasDriftedFarDoesNotTakeTheOthersAlong(t *testing.T) {
	then := Reading{Monotonic: time.Hour, Coarse: time.Hour, Raw: time.Hour + time.Minute, Boot: time.Hour}
	now := Reading{time.Second, time.Second, time.Second, time.Second}
	if got, want := then.Resume(now, 0), time.Hour-time.Second+maxDrift; got != (Offsets{want, want}) {
		t.Errorf("offsets %v, not %v", got, want)
	}
}

func TestOffsetsAsText(t *testing.T) {
	o := Offsets{-1500 * time.Millisecond, 2*time.Second + 7}
	if text := o.text(); text != "1 -2 500000000\n7 2 7\n" {
		t.Errorf("text %q", text)
	}
	if read, err := parse("monotonic          -2 500000000\nboottime            2         7\n"); read != o || err != nil {
		t.Errorf("read %v, %v", read, err)
	}
}
