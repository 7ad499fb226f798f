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
}

// launcher names the variables that one launcher sets.
type launcher struct {
	rank, size, localSize, hosts string
	id                           func(getenv func(string) string) string
}

// launchers is ordered from the innermost to the outermost, as they nest in practice: torchrun
// runs under mpirun or srun, and mpirun runs within a Slurm allocation.
var launchers = []launcher{
	{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "", torchrunID},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "", openMPIID},
	{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "", pmiID},
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_STEP_NUM_NODES", slurmID},
	{"SLURM_PROCID", "SLURM_NTASKS", "", "SLURM_NNODES", slurmID},
}

// place finds this process's place in its job.
func (p *parser) place(o Overrides, required bool) (rank, size int, launch Launch) {
	l, found := p.launcher()
	rankValue, sizeValue := override("rank", o.Rank), override("size", o.Size)
	if o.Rank == nil {
		if !found {
			if required {
				p.failUnlaunched()
			}
			return 0, 0, Launch{}
		}
		rankValue, sizeValue = p.variable(l.rank), p.variable(l.size)
	}
	size = p.integer(sizeValue, 1, MaxRanks, 1)
	rank = p.integer(rankValue, 0, size-1, 0)

	// A group of another size than the launcher's is not the job that the launcher describes.
	if found && p.hint(l.size) == size {
		launch.ID = l.id(p.getenv)
		if local := p.hint(l.localSize); local > 0 {
			launch.OneHost, launch.SeveralHosts = local >= size, local < size
		} else if hosts := p.hint(l.hosts); hosts > 0 {
			launch.OneHost, launch.SeveralHosts = hosts == 1, hosts > 1
		}
	}
	return rank, size, launch
}

func (p *parser) launcher() (launcher, bool) {
	for _, l := range launchers {
		if p.getenv(l.rank) != "" && p.getenv(l.size) != "" {
			return l, true
		}
	}
	return launcher{}, false
}

// hint reads a number that gompi can do without: it is 0 if missing or malformed.
func (p *parser) hint(name string) int {
	n, _ := strconv.Atoi(p.getenv(name))
	return max(n, 0)
}

func (p *parser) failUnlaunched() {
	for _, l := range launchers {
		if p.getenv(l.rank) != "" {
			p.fail("%s is set but %s is not: set both", l.rank, l.size)
		}
	}
	if p.getenv("WORLD_SIZE") != "" {
		p.fail("WORLD_SIZE is set but RANK is not: set both")
	}
	p.fail("RANK and WORLD_SIZE are not set: start the program with `gompi run -n N --`, torchrun, " +
		"mpirun, mpiexec or srun, or give the rank and size as options")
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
