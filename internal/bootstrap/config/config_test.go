package config

import (
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/testkit/expect"
)

// env makes an environment of NAME=value words; the last of a name wins.
func env(words string) func(string) string {
	variables := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, text, _ := strings.Cut(word, "=")
		variables[name] = text
	}
	return func(name string) string { return variables[name] }
}

func TestDefaults(t *testing.T) {
	got, err := load(env("RANK=1 WORLD_SIZE=2"), Overrides{}, true)
	if err != nil {
		t.Fatal(err)
	}
	if got.Log.Enabled(t.Context(), slog.LevelInfo) || !got.Log.Enabled(t.Context(), slog.LevelWarn) {
		t.Error("the default log level is not error")
	}
	want := Default(1, 2)
	if want.Log = got.Log; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryVariable(t *testing.T) {
	got, err := load(env(`RANK=2 WORLD_SIZE=3 MASTER_ADDR=[fd00::1] MASTER_PORT=99 GOMPI_TRANSPORT=TCP GOMPI_HOST_ID=h
		GOMPI_INTERFACE=ib0,ib1 GOMPI_VCIS=64 GOMPI_TIMEOUT=1.5 GOMPI_HEARTBEAT=1m GOMPI_TRACE=/t GOMPI_LOG=off GOMPI_SECRET=s
		GOMPI_TEST_TUNING=slot=256,counter=4294967290,cores=3 GOMPI_ORDER=rank GOMPI_ENCRYPT=on GOMPI_P2P=off`), Overrides{}, true)
	if err != nil {
		t.Fatal(err)
	}
	want := Config{
		Rank: 2, Size: 3, Address: "fd00::1", Port: 99, Transport: TCP, HostID: "h", Interfaces: []string{"ib0", "ib1"}, VCIs: 64,
		Timeout: 1500 * time.Millisecond, Heartbeat: time.Minute, TraceDir: "/t", Log: got.Log, Secret: "s",
		Tuning: Tuning{256, 4294967290, 3}, Device: -1, Order: OrderRank, Encrypt: true, NoPeerAccess: true,
	}
	if !reflect.DeepEqual(got, want) || got.Log.Enabled(t.Context(), slog.LevelError) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMalformedVariableIsNamed(t *testing.T) {
	for word := range strings.FieldsSeq(`RANK=x RANK=-1 RANK=2 RANK= WORLD_SIZE=0 WORLD_SIZE=4097 WORLD_SIZE= MASTER_PORT=65536
		MASTER_ADDR=host:1 GOMPI_TRANSPORT=udp GOMPI_VCIS=0 GOMPI_VCIS=65 GOMPI_TIMEOUT=0 GOMPI_TIMEOUT=soon GOMPI_TIMEOUT=nan
		GOMPI_TIMEOUT=-inf GOMPI_TIMEOUT=-99999999999h GOMPI_ORDER=ring GOMPI_ENCRYPT=maybe GOMPI_P2P=on
		GOMPI_HEARTBEAT=10ms GOMPI_LOG=loud GOMPI_TEST_TUNING=slot GOMPI_TEST_TUNING=counter=4294967296`) {
		name, _, _ := strings.Cut(word, "=")
		_, err := load(env("RANK=0 WORLD_SIZE=2 "+word), Overrides{}, true)
		if !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), name+" is") {
			t.Errorf("%s: got %v", word, err)
		}
	}
}

func TestOverridesHideTheirVariables(t *testing.T) {
	junk := env("RANK=x WORLD_SIZE=y MASTER_ADDR=a:b MASTER_PORT=z GOMPI_VCIS=0 GOMPI_TIMEOUT=no GOMPI_TRANSPORT=udp GOMPI_SECRET=s")
	o := Overrides{
		Rank: new(1), Size: new(4), Address: new("node"), Port: new(0), VCIs: new(2), Timeout: new(time.Hour),
		Transport: new("shm"), Secret: new(""), Device: new(3), HostID: new("h"),
	}
	got, err := load(junk, o, true)
	want := Config{
		Rank: 1, Size: 4, Address: "node", VCIs: 2, Timeout: time.Hour, Transport: SHM, Device: 3, HostID: "h",
		Heartbeat: DefaultHeartbeat, Log: got.Log, Order: OrderAuto, TimeoutInCode: true,
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}

	o.Address, o.Port, o.Ticket = nil, nil, new("t")
	if _, err := load(junk, o, true); err != nil {
		t.Errorf("a ticket does not hide the address: %v", err)
	}
	o.VCIs = new(0)
	if _, err := load(junk, o, true); !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), "the VCIs option") {
		t.Errorf("got %v for a bad option", err)
	}
}

func TestInnermostLauncherWins(t *testing.T) {
	const (
		batch   = " SLURM_PROCID=0 SLURM_NTASKS=16 SLURM_JOB_ID=7 SLURM_NNODES=2"
		srun    = batch + " SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_ID=1 SLURM_STEP_NUM_NODES=1"
		mpirun  = " OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=n"
		torch   = " RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=r"
		exports = " WORLD_SIZE=99"
	)
	for _, test := range []struct {
		env        string
		rank, size int
		launch     Launch
	}{
		{batch + " SLURM_STEP_ID=0", 0, 16, Launch{ID: "srun 7.0", SeveralHosts: true}},
		{batch + " SLURM_NTASKS=1 SLURM_NNODES=1", 0, 1, Launch{ID: "srun 7.", OneHost: true}},
		{srun + " PMIX_RANK=5 PMIX_NAMESPACE=slurm.pmix.7.1", 5, 6, Launch{ID: "srun 7.1", OneHost: true}},
		{srun + " PMI_RANK=5 PMI_SIZE=6 SLURM_STEP_NUM_NODES=2", 5, 6, Launch{ID: pmiID(env("")), SeveralHosts: true}},
		{"", 0, 1, Launch{Absent: true}},
		{"SLURM_JOB_ID=7 SLURM_PROCID=0 GOMPI_SECRET=s", 0, 1, Launch{Absent: true}},
		{srun + exports, 5, 6, Launch{ID: "srun 7.1", OneHost: true}},
		{srun + mpirun, 3, 4, Launch{ID: "mpirun n", SeveralHosts: true}},
		{srun + mpirun + torch, 1, 2, Launch{ID: "torchrun r", OneHost: true}},
		{srun + " PMI_RANK=2 PMI_SIZE=3", 2, 3, Launch{ID: pmiID(env(""))}},
	} {
		got, err := load(env(test.env), Overrides{}, true)
		if err != nil || got.Rank != test.rank || got.Size != test.size || got.Launch != test.launch {
			t.Errorf("%s: got rank %d of %d, %+v, %v", test.env, got.Rank, got.Size, got.Launch, err)
		}
	}
	if got, err := load(env(torch), Overrides{Rank: new(0), Size: new(3)}, true); err != nil || got.Launch != (Launch{}) {
		t.Errorf("a job of another size took %+v from the launcher: %v", got.Launch, err)
	}
}

func TestPartOfAJobIsNotTakenForNone(t *testing.T) {
	for variables, phrase := range map[string]string{
		"SLURM_PROCID=0 SLURM_NTASKS=4":                          "start the program with srun",
		"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290": "start the program with srun",
		"SLURM_PROCID=1 SLURM_STEP_ID=0":                         "SLURM_NTASKS is not",
		"MASTER_ADDR=node MASTER_PORT=1":                         "MASTER_ADDR is set",
		"LOCAL_RANK=1":                                           "LOCAL_RANK is set",
		"PALS_RANKID=1":                                          "PALS_RANKID is set",
	} {
		_, err := load(env(variables), Overrides{}, true)
		expect.Error(t, err, fault.ErrArgument, phrase)
		if _, err := load(env(variables), Overrides{}, false); err != nil {
			t.Errorf("%s: %v, though no rank is needed", variables, err)
		}
		if _, err := load(env(variables), Overrides{Rank: new(1), Size: new(4)}, true); err != nil {
			t.Errorf("%s: %v, though the rank is given", variables, err)
		}
	}
	_, err := load(env(""), Overrides{Ticket: new("t")}, true)
	expect.Error(t, err, fault.ErrArgument, "RANK and WORLD_SIZE are not set")
	if got, err := load(env(""), Overrides{}, false); err != nil || got.Size != 0 {
		t.Errorf("got size %d, %v when no rank is needed", got.Size, err)
	}
}

func TestJobRanksNumberEveryRank(t *testing.T) {
	_, err := load(env("RANK=0 WORLD_SIZE=3"), Overrides{JobRanks: []int{4, 5}}, true)
	if !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), "2 job ranks are given for 3 ranks") {
		t.Errorf("got %v", err)
	}
}
