package launch

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/testkit/testnet"
)

// findMPI looks under the prefix that variable names, else on PATH, for a launcher of one brand.
func findMPI(t *testing.T, variable, brand string, names ...string) string {
	for _, name := range names {
		if prefix := os.Getenv(variable); prefix != "" {
			name = filepath.Join(prefix, "bin", name)
		}
		if version, err := exec.Command(name, "--version").CombinedOutput(); err == nil && strings.Contains(string(version), brand) {
			return name
		}
	}
	if os.Getenv(variable) != "" {
		t.Fatalf("%s has no working %s", variable, names[0])
	}
	t.Skipf("no %s of %s on PATH, and %s is not set", names[0], brand, variable)
	return ""
}

func torchrun(t *testing.T, args ...string) []string {
	python := cmp.Or(os.Getenv("GOMPI_TEST_PYTHON"), "python3")
	if exec.Command(python, "-c", "import importlib.util as u; exit(not u.find_spec('torch'))").Run() != nil {
		t.Skipf("%s has no torch; GOMPI_TEST_PYTHON can name a Python that has", python)
	}
	return slices.Concat([]string{python, "-m", "torch.distributed.run", "--no-python"}, args, []string{self(t)})
}

// Each launcher runs two jobs at once, with no setting, and one of them through a shell.
func twoJobs(t *testing.T, env []string, launcher ...string) {
	first := start(t, here{}, env, append(launcher, "-n", "3", self(t))...)
	second := start(t, here{}, env, append(launcher, "-n", "2", "sh", "-c", `"$0"; exit $?`, self(t))...)
	wantFinished(t, 3, first)
	wantFinished(t, 2, second)
}

func TestOpenMPI(t *testing.T) {
	env := []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}
	twoJobs(t, env, findMPI(t, "GOMPI_TEST_OPENMPI", "Open MPI", "mpirun", "mpirun.openmpi"), "--oversubscribe")
}

func TestMPICH(t *testing.T) {
	twoJobs(t, nil, findMPI(t, "GOMPI_TEST_MPICH", "HYDRA", "mpiexec", "mpiexec.mpich"))
}

func TestPrterun(t *testing.T) {
	twoJobs(t, nil, findMPI(t, "GOMPI_TEST_OPENMPI", "PRRTE", "prterun"), "--allow-run-as-root", "--map-by", ":oversubscribe")
}

func TestMPICHWithAPMIPort(t *testing.T) {
	twoJobs(t, nil, findMPI(t, "GOMPI_TEST_MPICH", "HYDRA", "mpiexec", "mpiexec.mpich"), "-pmi-port")
}

func TestNoLauncher(t *testing.T) { wantFinished(t, 1, start(t, here{}, nil, self(t))) }

func TestSlurmVariables(t *testing.T) {
	var steps [2][]*process
	for rank := range 3 {
		for step := range steps {
			steps[step] = append(steps[step], start(t, here{}, []string{
				fmt.Sprint("SLURM_JOB_ID=", os.Getpid()), fmt.Sprint("SLURM_STEP_ID=", step), fmt.Sprint("SLURM_PROCID=", rank),
				"SLURM_NTASKS=3", "SLURM_STEP_NUM_TASKS=3", "SLURM_STEP_NUM_NODES=1",
			}, self(t)))
		}
	}
	wantFinished(t, 3, steps[0]...)
	wantFinished(t, 3, steps[1]...)
}

func TestTorchrunWithARestart(t *testing.T) {
	command := torchrun(t, "--standalone", "--local-addr=localhost", "--nproc-per-node=2", "--max-restarts=1")
	p := start(t, here{}, []string{modeVariable + "=fail once"}, command...)
	wantFinished(t, 2, p)
	p.await("on purpose")
}

// torchrun's own store holds MASTER_PORT.
func TestTorchrunOnTwoHosts(t *testing.T) {
	network := testnet.New(t)
	hosts := []*testnet.Host{network.AddHost("alpha"), network.AddHost("beta")}
	var agents []*process
	for node, host := range hosts {
		host.SetHosts(hosts[0].IPv4 + " alpha\n" + hosts[1].IPv4 + " beta")
		agents = append(agents, start(t, host, []string{secret}, torchrun(t,
			"--nnodes=2", "--nproc-per-node=2", fmt.Sprint("--node-rank=", node), "--master-addr=alpha", "--master-port=29500")...))
	}
	wantFinished(t, 4, agents...)
}
