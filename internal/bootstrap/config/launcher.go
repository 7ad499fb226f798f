package config

import (
	"cmp"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Launch is what the launcher says about the job beyond rank and size.
type Launch struct {
	// ID is the same for the ranks of one job on one host and tells it from other jobs there.
	// It is empty if the launcher has no such thing.
	ID string
	// Neither of these is set if the launcher does not say where the ranks are.
	OneHost, SeveralHosts bool
	// Absent means that nothing speaks of a job, so that the process is rank 0 of 1.
	Absent bool
}

// launcher names the variables that one launcher sets.
type launcher struct {
	rank, size, localSize, hosts string
	id                           func(getenv func(string) string) string
}

var (
	torchrun  = launcher{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "", torchrunID}
	openMPI   = launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "", openMPIID}
	hydra     = launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "", pmiID}
	slurmStep = launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_STEP_NUM_NODES", slurmID}
	slurmJob  = launcher{"SLURM_PROCID", "SLURM_NTASKS", "", "SLURM_NNODES", slurmID}
)

// launcher gives the first of the candidates whose rank and size are both set.
func (p *parser) launcher(candidates ...*launcher) *launcher {
	for _, l := range candidates {
		if p.getenv(l.rank) != "" && p.getenv(l.size) != "" {
			return l
		}
	}
	return nil
}

// describe gives what a launcher's variables say about its job, which has size ranks.
func (p *parser) describe(l *launcher, size int) Launch {
	launch := Launch{ID: l.id(p.getenv)}
	hosts := p.hint(l.hosts)
	if l == &hydra && p.hint(slurmStep.size) == size {
		// When srun sets the PMI variables, only its own say where the ranks are.
		hosts = p.hint(slurmStep.hosts)
	}
	if local := p.hint(l.localSize); local > 0 {
		launch.OneHost, launch.SeveralHosts = local >= size, local < size
	} else if hosts > 0 {
		launch.OneHost, launch.SeveralHosts = hosts == 1, hosts > 1
	}
	return launch
}

// hint reads a number that gompi can do without: it is 0 if missing or malformed.
func (p *parser) hint(name string) int {
	n, _ := strconv.Atoi(p.getenv(name))
	return max(n, 0)
}

// inSlurmStep reports whether srun started this process. A batch script and the shell of salloc
// have the variables of task 0 too, but no step number or else a reserved one.
func (p *parser) inSlurmStep() bool {
	const firstReserved = 0xfffffff0
	step := cmp.Or(p.getenv("SLURM_STEP_ID"), p.getenv("SLURM_STEPID"))
	if step == "" {
		return p.getenv(slurmStep.size) != ""
	}
	number, err := strconv.ParseUint(step, 10, 32)
	return err == nil && number < firstReserved
}

// torchrunID leaves out the restart count, which the agents of one job need not agree on.
func torchrunID(getenv func(string) string) string {
	if id := getenv("TORCHELASTIC_RUN_ID"); id != "" && id != "none" {
		return "torchrun " + id
	}
	return ""
}

func openMPIID(getenv func(string) string) string {
	return "mpirun " + cmp.Or(getenv("PMIX_NAMESPACE"), getenv("OMPI_MCA_ess_base_jobid"), strconv.Itoa(os.Getppid()))
}

// pmiID is the process that started this host's ranks, since PMI's variables name no job. The
// PMI socket leads to it even through a wrapper script.
func pmiID(getenv func(string) string) string {
	starter := os.Getppid()
	if fd, err := strconv.Atoi(getenv("PMI_FD")); err == nil {
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
			starter = int(peer.Pid)
		}
	}
	return "mpiexec " + strconv.Itoa(starter)
}

func slurmID(getenv func(string) string) string {
	return "srun " + cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID")) + "." + cmp.Or(getenv("SLURM_STEP_ID"), getenv("SLURM_STEPID"))
}
