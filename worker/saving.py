"""What a job writes, and keeps of an earlier attempt. Each write first proves its claim."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.catalog import reproducers
from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.catalog.variant_code import variant_code
from torchtrend.errors import DiskFullError, TorchtrendError, is_disk_full
from torchtrend.history import case_names
from torchtrend.model.cases import Case
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Record
from torchtrend.runs.masking import masked_case
from torchtrend.secrets import Secrets
from torchtrend.store import jobs, used_ops
from torchtrend.store import results as store
from torchtrend.store.jobs import Claim, Earlier
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.findings import collect_findings
from torchtrend.worker.measuring.results import Results, group_cases

# These rest on the results of calls, which are not stored, so a resumed case brings them along.
RESUMED_FINDINGS = ("faster_variant", "variants_disagree")


class Saver:
    """Saves one attempt at a job.

    The database holds the results of one attempt at a time. Those of an earlier attempt stay until
    this one has measured more than it did, or has finished. One transaction then replaces them.
    """

    def __init__(self, heartbeat: Heartbeat, claim: Claim, context: Context) -> None:
        self._heartbeat, self._claim, self._context = heartbeat, claim, context
        self._earlier_evidence = _count_evidence(claim.earlier.records.values())
        self._has_saved = False
        self._stored_cases = _listing(claim.cases)
        self._environments: list[EnvironmentRow] = []

    def save_builds(self) -> list[str]:
        """Save every build as this job met it. Return the usable ones, if any can be compared."""
        context, errors = self._context, self._context.build_errors
        if any(map(is_disk_full, errors.values())):  # which is no build's fault
            raise DiskFullError
        self._environments = []
        for name in (build.name for build in self._claim.builds):
            error = context.secrets.mask(errors[name]) if name in errors else None
            row = EnvironmentRow(job_id=self._claim.job_id, build=name, error=error)
            if environment := context.environments.get(name):
                row.facts, row.lock = environment.facts, environment.lock
            self._environments.append(row)
        if not self._earlier_evidence:
            self._heartbeat.write(lambda session: self._replace_builds(session, [], []))
            self._has_saved = True
        usable = [build.name for build in self._claim.builds if build.name not in errors]
        if not self._claim.options.pairs(usable):
            lacking = "baseline" if len(usable) > 1 else "second build"
            reasons = "".join(f"\n{name}: {reason}" for name, reason in errors.items())
            raise TorchtrendError(f"There is no {lacking} to compare with.{reasons}")
        return usable

    def save_results(self, results: Results, *, last: bool = False, finished: bool = False) -> None:
        """Save what has changed. `last` ends the attempt, which has `finished` the job or not."""
        job_id, secrets = self._claim.job_id, self._heartbeat.secrets
        has_overtaken = _count_evidence(results.records.values()) > self._earlier_evidence
        if not (self._has_saved or finished or has_overtaken):
            return
        cases = [case for case in results.cases if case.name in results.unsaved_cases]
        measurements = [row for case in cases for row in results.measurements(case)]
        comparisons = [row for c in cases for row in results.compare_with_causes(c, results.pairs)]
        extra = [row for c in cases for row in results.compare_with_causes(c, results.extra_pairs)]
        # Findings go into every save, because nothing can be written after a cancel.
        findings = _findings_with_code(results, secrets)
        notes = list(dict.fromkeys(secrets.mask_each(self._context.notes)))
        ops = _used_ops(results) if last else {}
        listing, changed_builds = _listing(results.cases), list(self._update_facts())

        def write(session: Session) -> None:
            if self._has_saved:
                jobs.hold(session, self._claim, notes=notes, findings=findings)
            else:
                self._replace_builds(session, notes, findings)
            for row in changed_builds:
                store.save_environment(session, row)
            if listing != self._stored_cases:
                masked = [masked_case(case, secrets) for case in results.cases]
                store.replace_cases(session, job_id, masked)
            store.save_samples(session, job_id, results.unsaved_samples)
            store.save_measurements(session, job_id, measurements)
            store.save_comparisons(session, job_id, comparisons)
            store.save_comparisons(session, job_id, extra, for_decision=True)
            named = case_names.in_history(session, list(ops), local=False)
            used_ops.save(session, {named[case.name]: ops[case] for case in ops})

        self._heartbeat.write(write)
        self._has_saved, self._stored_cases = True, listing
        results.unsaved_cases, results.unsaved_samples = set(), []
        if last:
            self._save_reproducers(results)

    def _update_facts(self) -> Iterator[EnvironmentRow]:
        """Yield the rows that have changed. A program's switches are known once it has run."""
        for row in self._environments:
            environment = self._context.environments.get(row.build)
            if environment and row.facts != environment.facts:
                row.facts = environment.facts
                yield row

    def _replace_builds(self, session: Session, notes: list[str], findings: list[Finding]) -> None:
        """Store the builds as this attempt met them, in place of all that the job has stored."""
        jobs.hold(session, self._claim, notes=notes, findings=findings)
        store.forget(session, self._claim.job_id)
        for row in self._environments:
            store.save_environment(session, row)

    def _save_reproducers(self, results: Results) -> None:
        """Store a script for each case that regressed, while its files are as measured."""
        cases = [
            case
            for case in results.cases
            if any(comparison.regressed for comparison in results.compare(case, results.pairs))
        ]
        scripts = reproducers(cases, self._claim.options)
        masked = {case: self._heartbeat.secrets.mask(script) for case, script in scripts.items()}

        def write(session: Session) -> None:
            jobs.hold(session, self._claim)
            store.save_reproducers(session, self._claim.job_id, masked)

        if masked:
            self._heartbeat.write(write)


def _listing(cases: Iterable[Case]) -> list[tuple[str, float | None]]:
    """Return what a job may change about its cases: which there are, and which are screened."""
    return [(case.name, case.screen) for case in cases]


def _count_evidence(records: Iterable[Record]) -> int:
    """Return how much an attempt has measured: its samples and its failures."""
    return sum(len(record.samples) + bool(record.measurement.failure) for record in records)


def _used_ops(results: Results) -> dict[Case, set[str]]:
    """Return the ops in the profiles of the team's own cases."""
    own = {c.name: c for c in results.cases if not c.built_in and c.workload != SNIPPET}
    ops: dict[Case, set[str]] = defaultdict(set)
    for (name, *_), profiles in results.profiles.items():
        for profile in profiles.pairs[0] if profiles.pairs and name in own else ():
            ops[own[name]] |= {op.op for op in profile.ops if op.op.startswith("aten::")}
    return ops


def _findings_with_code(results: Results, secrets: Secrets) -> list[Finding]:
    cases, findings = {case.name: case for case in results.cases}, collect_findings(results)
    # A variant's source is read once for all the builds and sizes of its workload.
    variants = {(cases[f.case].workload, f.variant): cases[f.case] for f in findings if f.variant}
    sources = {key: variant_code(case, key[1]) for key, case in variants.items()}
    code = {key: source and secrets.mask(source) for key, source in sources.items()}
    return [
        replace(f, code=code[cases[f.case].workload, f.variant]) if f.variant else f
        for f in findings
    ]


def resume_decided(results: Results, earlier: Earlier, context: Context) -> None:
    """Take over the set-ups that were decided, if every build is exactly what it was then.

    A set-up is kept whole or measured afresh, so the rounds of two attempts never mix in a verdict.
    """
    environments = {build: context.environments[build] for build in results.builds}
    builds = {b: (env.facts.version, env.facts.git, env.lock) for b, env in environments.items()}
    if builds != earlier.builds:
        return
    stored = Results(results.cases, results.builds, results.options, results.extra_pairs)
    stored.records = {key: record for key, record in earlier.records.items() if _is_whole(record)}
    for cases in group_cases(results.cases):
        keys = [(case.name, build) for case in cases for build in results.builds]
        if all(key in stored.records for key in keys) and not stored.rounds_needed(cases):
            for key in keys:
                results.records[key] = record = stored.records[key]
                results.unsaved_samples += [(record.measurement, s) for s in record.samples]
                results.resumed.add(record.measurement.case)
    resumable = (finding for finding in earlier.findings if finding.kind in RESUMED_FINDINGS)
    results.findings += [finding for finding in resumable if finding.case in results.resumed]


def _is_whole(record: Record) -> bool:
    """True if the record was timed, and holds all that its first runs have to give."""
    measurement = record.measurement
    is_surveyed = measurement.calls and measurement.results
    return bool(record.samples and is_surveyed and not measurement.failure)
