//! The rules of one host: gathering their evidence, and giving verdicts.

use foldhash::HashMap;

use super::comparison::{Comparison, by_absent_parameter, by_guess, by_parameter, by_referrer};
use super::evidence::{Evidence, Outcome, Pair};
use super::guess::guesses;
use super::link_kind::LinkKind;
use super::rule::{Condition, Rule, Source};
use super::split_key::{SplitKey, first_folder, hash, place_of};
use super::{Findings, Memory, PageId, Sighting, Trial, UsedRule, Verdict, Visit};
use crate::error::Result;
use crate::normalize::{KeyRules, Parts};

const MAX_RULES: usize = 2048;
const MAX_USED: usize = 128;
/// Every URL is matched against every guess.
const MAX_GUESSES: usize = 128;
/// Guesses that have not been used rest once this many pages in a row were new, since they cost time and would gain little.
const NEW_PAGES_BEFORE_REST: u32 = 128;
/// The most rules that one verdict may rest on.
const MAX_CHAIN: usize = 3;

#[derive(Default)]
pub(super) struct HostRules {
    evidence: HashMap<Rule, Evidence>,
    /// The guesses that are being tried, the oldest first.
    guesses: Vec<Rule>,
    /// The rules that have given a verdict. They are stored, and shown.
    used: Vec<Rule>,
    /// How many rules hold.
    holding: usize,
    new_pages_in_a_row: u32,
    pub touched_at: u64,
    /// Whether a used rule has changed, and whether one was withdrawn. The learner takes both.
    pub has_changed: bool,
    pub has_withdrawn: bool,
}

/// The rules that lead from a URL to a twin, and the original of that.
struct Match {
    rules: Vec<Rule>,
    original: PageId,
    /// The URL is unlike those that the rule has its evidence from.
    is_of_untried_kind: bool,
}

fn outcome(original: Option<PageId>, twins: &[PageId]) -> Outcome {
    match original {
        Some(original) if twins.contains(&original) => Outcome::SameAsTwin,
        Some(_) => Outcome::OtherRepeat,
        None => Outcome::New,
    }
}

impl HostRules {
    pub fn rule_count(&self) -> usize {
        self.evidence.len()
    }

    pub fn used_count(&self) -> usize {
        self.used.len()
    }

    pub fn has_rule_that_holds(&self) -> bool {
        self.holding > 0
    }

    fn holds(&self, rule: &Rule) -> bool {
        self.evidence.get(rule).is_some_and(|evidence| evidence.proves(rule))
    }

    /// A rule for a whole folder does not hold at a place where its parameter has made a difference.
    pub fn holds_at(&self, rule: &Rule, path: &str) -> bool {
        if !self.holds(rule) {
            return false;
        }
        let Rule::ParameterInFolder { name, .. } = rule else { return true };
        let here = Rule::Parameter { name: name.clone(), place: place_of(path).to_owned(), when: Condition::Always };
        self.evidence.get(&here).is_none_or(|evidence| evidence.new == 0 || evidence.proves(&here))
    }

    fn comparisons(
        &self,
        visit: Visit,
        key: &SplitKey,
        keys: &KeyRules,
        memory: &mut dyn Memory,
    ) -> Result<Vec<Comparison>> {
        let mut comparisons = by_parameter(key);
        comparisons.extend(by_absent_parameter(key, &self.used));
        let is_resting = self.new_pages_in_a_row >= NEW_PAGES_BEFORE_REST;
        comparisons.extend(by_guess(key, if is_resting { &self.used } else { &self.guesses }));
        comparisons.extend(by_referrer(key, visit.referrer, keys, memory)?);
        Ok(comparisons)
    }

    /// The first of `comparisons` that has a rule that holds and, perhaps by way of further rules, a twin.
    fn find_match(&self, comparisons: &[Comparison], memory: &dyn Memory, most_rules: usize) -> Option<Match> {
        let mut without_twin = None;
        for comparison in comparisons {
            let path = &comparison.reduced.path;
            let Some(rule) = comparison.rules.iter().find(|rule| self.holds_at(rule, path)) else { continue };
            if let Some(&original) = comparison.twins(memory).first() {
                return Some(Match {
                    rules: vec![rule.clone()],
                    original,
                    is_of_untried_kind: self.is_untried(rule, comparison),
                });
            } else if comparison.parameter.is_some() {
                without_twin.get_or_insert((rule, &comparison.reduced));
            }
        }
        let (rule, reduced) = without_twin.filter(|_| most_rules > 1)?;
        let mut further = by_parameter(reduced);
        further.extend(by_guess(reduced, &self.guesses));
        let Match { rules, original, .. } = self.find_match(&further, memory, most_rules - 1)?;
        Some(Match { rules: [vec![rule.clone()], rules].concat(), original, is_of_untried_kind: false })
    }

    /// Whether no pair for `rule` has had this value, these parameter names or this folder.
    fn is_untried(&self, rule: &Rule, comparison: &Comparison) -> bool {
        if comparison.value.is_some_and(|value| self.evidence[rule].lacks_value(value)) {
            return true;
        }
        let narrower = match (rule, first_folder(&comparison.reduced.path)) {
            (Rule::Parameter { name, place, when: Condition::Always }, _) => {
                let when = Condition::Beside(comparison.reduced.names());
                Rule::Parameter { name: name.clone(), place: place.clone(), when }
            }
            (Rule::ParameterInFolder { name, .. }, Some(folder)) => {
                Rule::ParameterInFolder { name: name.clone(), folder: folder.to_owned() }
            }
            _ => return false,
        };
        !self.evidence.contains_key(&narrower) && !narrower.is_too_long()
    }

    pub fn judge(
        &mut self,
        visit: Visit,
        key: &SplitKey,
        keys: &KeyRules,
        memory: &mut dyn Memory,
    ) -> Result<Option<Verdict>> {
        let comparisons = self.comparisons(visit, key, keys, memory)?;
        let Some(found) = self.find_match(&comparisons, memory, MAX_CHAIN) else { return Ok(None) };
        let referrer = visit.referrer.and_then(|url| SplitKey::of(url, keys));
        let link_kind = LinkKind::of(referrer.as_ref(), found.original, memory);
        let is_untried = found.is_of_untried_kind || self.evidence[&found.rules[0]].lacks_link_kind(link_kind);
        if is_untried || !self.mark_used(&found.rules) {
            return Ok(None);
        }
        let rule = &found.rules[0];
        let evidence = self.evidence.get_mut(rule).expect("the rule holds");
        if evidence.takes_sample(rule, hash(visit.url)) {
            return Ok(None);
        }
        evidence.saved += 1;
        Ok(Some(Verdict { original: memory.url(found.original)?, rules: found.rules }))
    }

    pub fn lift(&mut self, verdict: &Verdict) {
        if let Some(evidence) = verdict.rules.first().and_then(|rule| self.evidence.get_mut(rule)) {
            evidence.saved = evidence.saved.saturating_sub(1);
            self.has_changed = true;
        }
    }

    /// False if there is no room for them.
    fn mark_used(&mut self, rules: &[Rule]) -> bool {
        for rule in rules {
            if self.used.contains(rule) {
                continue;
            }
            if self.used.len() >= MAX_USED {
                let is_spent = |used: &Rule| self.evidence[used].saved == 0 && !self.holds(used);
                let Some(spent) = self.used.iter().position(is_spent) else { return false };
                self.used.remove(spent);
            }
            self.used.push(rule.clone());
        }
        self.has_changed = true;
        true
    }

    /// `findings` has the page's original, and gets its labels and trials.
    pub fn observe(
        &mut self,
        page: &Sighting,
        key: &SplitKey,
        keys: &KeyRules,
        memory: &mut dyn Memory,
        findings: &mut Findings,
    ) -> Result<()> {
        self.new_pages_in_a_row =
            if findings.original.is_some() { 0 } else { self.new_pages_in_a_row.saturating_add(1) };
        self.add_guesses(page, key, findings.original, keys, memory)?;
        let comparisons = self.comparisons(page.visit, key, keys, memory)?;
        let predicted = if self.holding > 0 { self.find_match(&comparisons, memory, MAX_CHAIN) } else { None };
        let shell_text = Some(page.content.visible.unwrap_or(page.content.body)).filter(|_| page.content.may_be_shell);
        // `--drop-params` knows only the parameters between `&`.
        let makes_trials = !Parts::of(page.visit.url).target.contains(';');
        let mut tested = Vec::new();
        let link_kind_for = |twin| {
            let referrer = page.visit.referrer.and_then(|url| SplitKey::of(url, keys));
            LinkKind::of(referrer.as_ref(), twin, memory)
        };

        findings.labels.push(key.label());
        for comparison in &comparisons {
            let first_rule = &comparison.rules[0];
            let is_declared_elsewhere =
                first_rule.source() == Source::NoVarySearch && page.declared != Some(first_rule);
            if !is_declared_elsewhere && !matches!(first_rule, Rule::Absent { .. }) {
                findings.labels.extend(comparison.shared_label);
            }
            let twins = comparison.twins(memory);
            if twins.is_empty() {
                continue;
            }
            let outcome = outcome(findings.original, &twins);
            let canonical = page.canonical.and_then(|url| SplitKey::of(url, keys));
            let is_hinted = canonical.as_ref() == Some(&comparison.reduced);
            let link_kind = link_kind_for(twins[0]);
            let pair =
                Pair { outcome, is_hinted, case: comparison.case(), value: comparison.value, shell_text, link_kind };
            let counted: Vec<_> = comparison.rules.iter().map(|rule| self.add_pair(rule, pair)).collect();
            tested.extend(&comparison.rules);

            let was_idle = outcome == Outcome::SameAsTwin;
            if let Some(parameter) = comparison.parameter.clone()
                && (!was_idle || (counted[0] && makes_trials))
            {
                findings.trials.push(Trial { parameter, was_idle });
            }
        }
        // A twin that only several rules together lead to is a test of each.
        if let Some(Match { rules, original, .. }) = predicted {
            let pair = Pair {
                outcome: outcome(findings.original, &[original]),
                is_hinted: false,
                case: 0,
                value: None,
                shell_text,
                link_kind: link_kind_for(original),
            };
            self.mark_used(&rules);
            for rule in rules.iter().filter(|rule| !tested.contains(rule)) {
                self.add_pair(rule, pair);
            }
        }
        self.forget_weakest_if_full();
        Ok(())
    }

    fn add_guesses(
        &mut self,
        page: &Sighting,
        key: &SplitKey,
        original: Option<PageId>,
        keys: &KeyRules,
        memory: &mut dyn Memory,
    ) -> Result<()> {
        if let Some(rule) = page.declared {
            self.add_guess(rule.clone());
        }
        if let Some(original) = original
            && let Some(original_key) = SplitKey::of(&memory.url(original)?, keys)
        {
            guesses(key, &original_key).into_iter().for_each(|rule| self.add_guess(rule));
        }
        Ok(())
    }

    /// Begins to try `rule`, unless it has failed before. If there are too many, the weakest makes way.
    pub fn add_guess(&mut self, rule: Rule) {
        if self.evidence.contains_key(&rule) || rule.is_too_long() {
            return;
        }
        if self.guesses.len() >= MAX_GUESSES {
            let may_go = (0..self.guesses.len()).filter(|&place| !self.used.contains(&self.guesses[place]));
            let Some(weakest) = may_go.min_by_key(|&place| self.strength(&self.guesses[place])) else { return };
            let weakest = self.guesses.remove(weakest);
            // The evidence of one that has failed stays, and keeps it from being tried again.
            if self.evidence[&weakest].new == 0 {
                self.holding -= usize::from(self.holds(&weakest));
                self.evidence.remove(&weakest);
            }
        }
        self.guesses.push(rule.clone());
        self.evidence.insert(rule, Evidence::default());
        self.new_pages_in_a_row = 0;
    }

    fn strength(&self, rule: &Rule) -> i64 {
        self.evidence[rule].surplus(rule)
    }

    /// False if the pair has told nothing.
    fn add_pair(&mut self, rule: &Rule, pair: Pair) -> bool {
        if !self.evidence.contains_key(rule) && rule.is_too_long() {
            return false;
        }
        let held = self.holds(rule);
        let has_counted = self.evidence.entry(rule.clone()).or_default().add(pair);
        let holds = self.holds(rule);
        self.holding = self.holding + usize::from(holds) - usize::from(held);
        if self.used.contains(rule) {
            self.has_changed = true;
            self.has_withdrawn |= held && !holds;
        }
        has_counted
    }

    /// Forgets the half of the rules that have the fewest pairs.
    fn forget_weakest_if_full(&mut self) {
        if self.evidence.len() > MAX_RULES {
            let mut pairs: Vec<_> = self.evidence.values().map(Evidence::pairs).collect();
            let (_, &mut median, _) = pairs.select_nth_unstable(MAX_RULES / 2);
            self.forget(|evidence| evidence.pairs() <= median);
        }
    }

    pub fn forget_unused(&mut self) {
        self.guesses.retain(|rule| self.used.contains(rule));
        self.forget(|_| true);
        self.evidence.shrink_to_fit();
    }

    /// Used rules stay, and so do the guesses that are being tried.
    fn forget(&mut self, is_weak: impl Fn(&Evidence) -> bool) {
        self.evidence
            .retain(|rule, evidence| !is_weak(evidence) || self.used.contains(rule) || self.guesses.contains(rule));
        self.count_holding();
    }

    fn count_holding(&mut self) {
        self.holding = self.evidence.iter().filter(|(rule, evidence)| evidence.proves(rule)).count();
    }

    pub fn used_rules(&self) -> Vec<UsedRule> {
        self.used.iter().map(|rule| UsedRule { rule: rule.clone(), evidence: self.evidence[rule].clone() }).collect()
    }

    /// Where this host has evidence of its own for a rule, the one with more pairs stands.
    pub fn restore(&mut self, stored: Vec<UsedRule>) {
        for UsedRule { rule, evidence } in stored {
            if !self.mark_used(std::slice::from_ref(&rule)) {
                break;
            }
            if rule.is_guess() && !self.guesses.contains(&rule) {
                self.guesses.push(rule.clone());
            }
            let known = self.evidence.entry(rule).or_default();
            if evidence.pairs() >= known.pairs() {
                *known = evidence;
            }
        }
        self.has_changed = false;
        self.count_holding();
    }
}
