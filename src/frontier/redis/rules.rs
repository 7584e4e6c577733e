//! The rules that a job's workers have learned: a hash with a JSON list for each host.

use redis::cmd;

use super::job::Job;
use crate::error::Result;
use crate::frontier::step::HostRules;

const RULES: &str = "rules";

impl Job {
    pub fn write_rules(&mut self, hosts: &[HostRules]) -> Result<()> {
        let (forgotten, kept): (Vec<_>, Vec<_>) = hosts.iter().partition(|it| it.is_empty());
        if !kept.is_empty() {
            let fields: Vec<_> = kept.iter().map(|it| (&it.host, it.rules.get())).collect();
            self.connection.ask::<()>(cmd("HSET").arg(self.key(RULES)).arg(fields))?;
        }
        if !forgotten.is_empty() {
            let names: Vec<_> = forgotten.iter().map(|it| &it.host).collect();
            self.connection.ask::<()>(cmd("HDEL").arg(self.key(RULES)).arg(names))?;
        }
        Ok(())
    }

    pub fn read_all_rules(&mut self) -> Result<Vec<HostRules>> {
        let key = self.key(RULES);
        let mut all = Vec::new();
        let mut cursor = Some(0);
        while let Some(page) = self.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, &mut cursor)? {
            for (host, rules) in page {
                all.push(HostRules { host, rules: self.connection.parse(&rules)? });
            }
        }
        // A scan can give a field twice.
        all.sort_by(|one, other| one.host.cmp(&other.host));
        all.dedup_by(|one, other| one.host == other.host);
        Ok(all)
    }

    pub fn read_rules(&mut self, hosts: &[String]) -> Result<Vec<HostRules>> {
        let stored: Vec<Option<Vec<u8>>> = self.connection.ask(cmd("HMGET").arg(self.key(RULES)).arg(hosts))?;
        let mut all = Vec::new();
        for (host, rules) in hosts.iter().zip(stored) {
            if let Some(rules) = rules {
                all.push(HostRules { host: host.clone(), rules: self.connection.parse(&rules)? });
            }
        }
        Ok(all)
    }
}
