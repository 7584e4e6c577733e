//! The flags of other crawlers and downloaders, and ours for each.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// The flags of wget, curl, Scrapy, katana and the like, and the advice for them.
const SPELLINGS: &[(&str, &str)] = &[
    ("--depth --level --depth-limit --maxdepth -l -d", "use '--max-depth'"),
    ("--wait --download-delay --crawl-delay --rate-limit --sleep -w", "use '--delay'"),
    ("--threads --max-threads --workers --parallel --jobs --concurrent-requests -c -j", "use '--concurrency'"),
    ("--limit --max-urls --pages --page-limit --count -n", "use '--max-pages'"),
    ("--duration --crawl-duration --time-limit", "use '--max-time'"),
    ("--tries --retry --max-retries -t", "use '--retries'"),
    ("--input --input-file --list --urls --file -i", "use '--seeds'"),
    ("--url --seed -u", "give the URL without a flag"),
    ("--no-robots --robots --ignore-robots-txt", "use '--ignore-robots'"),
    ("--accept --accept-regex --allow --match --no-parent", "use '--include'"),
    ("--reject --reject-regex --deny --exclude-directories -X", "use '--exclude'"),
    ("--span-hosts --domains --subdomains --allowed-domains -D", "use '--scope'"),
    ("--page-requisites --images -p", "use '--assets'"),
    ("--headers -H", "use '--header'"),
    (
        "--cookie --load-cookies --cookie-file --cookie-jar -b",
        "use '--cookies' for a file, or '--header' for one cookie",
    ),
    ("--ua --agent -A -U", "use '--user-agent'"),
    ("--no-check-certificate -k", "use '--insecure'"),
    ("--directory-prefix --output-dir --jobdir --dir -P", "use '--state'"),
    ("--warc-file", "use '--warc'"),
    ("--silent --no-progress -s", "use '--quiet'"),
    ("--json --jsonl --stdout -O", "use '--output -'"),
    ("--recursive --mirror -r -m", "leave it out, since a crawl always follows links"),
    ("--continue --resume", "run 'crawler resume', or the same command again"),
];

/// Adds advice to an `error` about a flag of `run` or `resume` that another tool has.
pub(super) fn advise(mut error: clap::Error) -> clap::Error {
    let (Some(ContextValue::String(flag)), Some(ContextValue::StyledStr(usage))) =
        (error.get(ContextKind::InvalidArg), error.get(ContextKind::Usage))
    else {
        return error;
    };
    let is_crawling = usage.to_string().split_whitespace().any(|word| matches!(word, "run" | "resume"));
    let known = SPELLINGS.iter().find(|(flags, _)| flags.split(' ').any(|theirs| theirs == flag));
    if let Some((_, advice)) = known
        && is_crawling
        && error.kind() == ErrorKind::UnknownArgument
    {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(*advice)]));
    }
    error
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn each_spelling_is_unknown_and_each_advised_flag_exists() {
        let mut cli = Cli::command();
        let help = cli.find_subcommand_mut("run").unwrap().render_long_help().to_string() + "--quiet";
        for (flags, advice) in SPELLINGS {
            let advised = advice.split('\'').find(|part| part.starts_with("--")).unwrap_or_default();
            assert!(help.contains(advised.trim_end_matches(" -")), "{advice}");
            for flag in flags.split(' ') {
                let error = Cli::command().try_get_matches_from(["crawler", "run", flag, "1"]).unwrap_err();
                assert!(advise(error).to_string().contains(advice), "{flag}");
            }
        }
    }
}
