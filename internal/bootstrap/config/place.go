package config

import (
	"cmp"
	"strconv"
	"strings"
	"sync"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/pmi"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// signsOfAJob are variables that show that a process is meant to have peers. If one is set, running
// as rank 0 of 1 would silently give each process a result of its own.
var signsOfAJob = []string{
	"WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
	"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMI_PORT", "PMI_FD", "PMIX_RANK",
	"MV2_COMM_WORLD_RANK", "PALS_RANKID", "ALPS_APP_PE", "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK",
}

// place finds this process's rank and the size of its job. If they are not required, the size is 0
// unless an option or a variable gives it.
//
// Launchers are tried from the innermost to the outermost, as they nest in practice: torchrun runs
// under an MPI launcher or srun, and an MPI launcher runs within a Slurm allocation.
func (p *parser) place(o Overrides, required bool) (rank, size int, launch Launch) {
	required = required && o.Rank == nil
	l := p.launcher(&torchrun, &openMPI, &hydra)
	if l == nil && required {
		if rank, size, launch = p.askLauncher(); size > 0 {
			return rank, size, launch
		}
	}
	l = cmp.Or(l, p.launcher(&slurmStep, &slurmJob))

	switch {
	case o.Rank != nil:
		rank, size = p.rankAndSize(override("rank", o.Rank), override("size", o.Size))
	case l != nil:
		rank, size = p.rankAndSize(p.variable(l.rank), p.variable(l.size))
	case required:
		p.refuseIncompleteJob(o)
		return 0, 1, Launch{Absent: true}
	}
	if required && size > 1 && l.rank == slurmJob.rank && !p.inSlurmStep() {
		p.fail("this Slurm job has %d tasks, but srun did not start this process, so no other rank would come: "+
			"start the program with srun, or set RANK=0 and WORLD_SIZE=1 to run it alone", size)
	}
	// A group of another size than the launcher's is not the job that the launcher describes.
	if l != nil && p.hint(l.size) == size {
		launch = p.describe(l, size)
	}
	return rank, size, launch
}

func (p *parser) rankAndSize(rankValue, sizeValue value) (rank, size int) {
	size = p.integer(sizeValue, 1, MaxRanks, 1)
	return p.integer(rankValue, 0, size-1, 0), size
}

// refuseIncompleteJob fails if anything speaks of a job, although nothing gives the rank and size.
func (p *parser) refuseIncompleteJob(o Overrides) {
	const remedy = "start the program with `gompi run -n N --`, torchrun, mpirun, mpiexec or srun, " +
		"or give the rank and size as options"
	for _, l := range []launcher{torchrun, openMPI, hydra} {
		if p.getenv(l.rank) != "" {
			p.fail("%s is set but %s is not: set both", l.rank, l.size)
		}
	}
	if p.getenv(slurmJob.rank) != "" && p.inSlurmStep() {
		p.fail("%s is set but %s is not: set both", slurmJob.rank, slurmJob.size)
	}
	if p.getenv(torchrun.size) != "" {
		p.fail("WORLD_SIZE is set but RANK is not: set both")
	}
	if o.Ticket != nil || o.Address != nil {
		p.fail("a ticket or an address is given, but RANK and WORLD_SIZE are not set: %s", remedy)
	}
	for _, name := range signsOfAJob {
		if p.getenv(name) != "" {
			p.fail("%s is set, as in a job, but RANK and WORLD_SIZE are not: %s. To run it alone, set RANK=0 and WORLD_SIZE=1", name, remedy)
		}
	}
}

// answers keeps what each launcher has said, since it need not answer a process twice.
var answers struct {
	sync.Mutex
	byID map[string]pmi.Place
}

// askLauncher handles the launchers that tell the size only when asked. It gives a size of 0 if
// none of them started this process.
func (p *parser) askLauncher() (rank, size int, launch Launch) {
	var ask func() (pmi.Place, error)
	switch port, namespace := p.getenv("PMI_PORT"), p.getenv("PMIX_NAMESPACE"); {
	case port != "" && p.getenv("PMI_ID") != "":
		launch.ID, ask = "mpiexec "+port, func() (pmi.Place, error) { return pmi.AskPort(port, p.getenv("PMI_ID")) }
	case p.getenv("PMIX_RANK") != "" && namespace != "" && !strings.HasPrefix(namespace, "slurm."):
		launch.ID, ask = "prterun "+namespace, pmi.AskPMIx
	default:
		return 0, 0, Launch{}
	}
	place, err := askOnce(launch.ID, ask)
	if err != nil && p.err == nil {
		p.err = fault.New(fault.ErrSystem, "cannot ask the launcher (%s) for the number of ranks: %w; set RANK and WORLD_SIZE, "+
			"or use mpirun, or mpiexec without -pmi-port", launch.ID, route.Advise(err))
	}
	rank, size = p.rankAndSize(value{"the launcher's rank", strconv.Itoa(place.Rank)}, value{"the launcher's size", strconv.Itoa(place.Size)})
	if local := cmp.Or(place.LocalSize, p.hint(hydra.localSize)); local > 0 {
		launch.OneHost, launch.SeveralHosts = local >= size, local < size
	}
	return rank, size, launch
}

func askOnce(id string, ask func() (pmi.Place, error)) (pmi.Place, error) {
	answers.Lock()
	defer answers.Unlock()
	if place, known := answers.byID[id]; known {
		return place, nil
	}
	place, err := ask()
	if err == nil {
		answers.byID = map[string]pmi.Place{id: place}
	}
	return place, err
}
