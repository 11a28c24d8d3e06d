package cpus

import "testing"

func TestMovedKeepsEachPlace(t *testing.T) {
	host, own := From(0, 1, 2, 3, 8, 9, 70), From(8, 9, 70)
	for _, test := range []struct {
		set, from, to Set
		want          string
	}{
		{host, host, own, "8-9,70"},
		{own, own, host, "0-3,8-9,70"},
		{From(9), own, host, "1"},
		{From(1), host, own, "9"},
		{From(0, 3), host, own, "8"},
		{From(5), host, own, "8-9,70"},
	} {
		if got := test.set.Moved(test.from, test.to).String(); got != test.want {
			t.Errorf("%v, from %v to %v, is %s and not %s", test.set, test.from, test.to, got, test.want)
		}
	}
}

func TestPoolSpreadsItsUsers(t *testing.T) {
	var pool Pool
	host := From(2, 3, 4, 5, 64, 65)
	a, b, c := pool.Take(2, host), pool.Take(2, host), pool.Take(2, host)
	if all := From(append(append(a.Numbers(), b.Numbers()...), c.Numbers()...)...); all != host {
		t.Errorf("three users got %v, %v and %v", a, b, c)
	}
	pool.Return(b)
	if next := pool.Take(2, host); next != b {
		t.Errorf("the next got %v, while %v were idle", next, b)
	}
	if all := pool.Take(100, host); all != host {
		t.Errorf("asking for too many gave %v", all)
	}
}
