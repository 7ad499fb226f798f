"""MPI's groups, which are only lists of the world's ranks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gompi._stand_ins.mpi import process
from gompi._stand_ins.mpi.constants import ERR_RANK, IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL
from gompi._stand_ins.mpi.errors import wrong


class Group:
    def __init__(self, members: Iterable[int] = ()) -> None:
        self.members = tuple(members)

    def __eq__(self, other: object) -> bool:
        return self.members == other.members if isinstance(other, Group) else NotImplemented

    def Get_size(self) -> int:
        return len(self.members)

    def Get_rank(self) -> int:
        return self._rank_of(process.alone.ranks[0]) if process.alone else UNDEFINED

    size, rank = property(Get_size), property(Get_rank)

    def Dup(self) -> Group:
        return Group(self.members)

    def Free(self) -> None:
        """A group holds nothing that the garbage collector does not free."""

    free = Free

    def Incl(self, ranks: Sequence[int]) -> Group:
        if len(set(ranks)) != len(ranks) or not all(0 <= rank < self.size for rank in ranks):
            raise wrong(
                ERR_RANK, f"{list(ranks)} are not different ranks of a group of {self.size}"
            )
        return Group(self.members[rank] for rank in ranks)

    def Excl(self, ranks: Sequence[int]) -> Group:
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks: Sequence[tuple[int, int, int]]) -> Group:
        spans = (range(first, last + (1 if by > 0 else -1), by) for first, last, by in ranks)
        return self.Incl([rank for span in spans for rank in span])

    def Range_excl(self, ranks: Sequence[tuple[int, int, int]]) -> Group:
        return self.Difference(self, self.Range_incl(ranks))

    @classmethod
    def Union(cls, group1: Group, group2: Group) -> Group:
        return cls(dict.fromkeys(group1.members + group2.members))

    @classmethod
    def Intersection(cls, group1: Group, group2: Group) -> Group:
        return cls.Difference(group1, cls.Difference(group1, group2))

    Intersect = Intersection

    @classmethod
    def Difference(cls, group1: Group, group2: Group) -> Group:
        left_out = set(group2.members)
        return cls(member for member in group1.members if member not in left_out)

    def Compare(self, group: Group) -> int:
        if self == group:
            return IDENT
        return SIMILAR if set(self.members) == set(group.members) else UNEQUAL

    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: Group | None = None
    ) -> list[int]:
        """Without a group, it gives the ranks of the world."""
        rank_of = int if group is None else group._rank_of
        wanted = range(self.size) if ranks is None else ranks
        return [r if r == PROC_NULL else rank_of(self.Incl([r]).members[0]) for r in wanted]

    def _rank_of(self, member: int) -> int:
        return self.members.index(member) if member in self.members else UNDEFINED


GROUP_EMPTY = Group()
