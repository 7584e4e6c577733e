use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn at(seconds: u32) -> Time {
    Time::ZERO + SECOND * (1000 + seconds)
}

/// A schedule of 40 hosts.
fn schedule(concurrency: u32, per_host: u32, delay: Duration) -> Schedule {
    let mut schedule = Schedule::new(&Settings { per_host, delay, ..Settings::default() }, concurrency, false);
    (0..40).for_each(|_| schedule.add_queue(&HostSettings::default()));
    schedule
}

#[test]
fn the_delay_counts_from_arrival_and_other_hosts_go_on() {
    let mut schedule = schedule(8, 2, 10 * SECOND);
    (0..2).for_each(|id| schedule.line_up(id, Time::ZERO));
    assert_eq!(schedule.next(at(0)), Some(0));
    assert_eq!(schedule.start(0, Work::Page, at(0)).1, Some(SECOND));
    schedule.line_up(0, Time::ZERO);
    assert_eq!([schedule.next(at(20)), schedule.next(at(20))], [Some(1), None]);
    schedule.arrived(0, at(25));
    schedule.line_up(0, Time::ZERO);
    schedule.pause(0, at(36));
    assert_eq!([34, 35, 36].map(|time| schedule.next(at(time))), [None, None, Some(0)]);
}

#[test]
fn hosts_that_stall_leave_slots_for_the_others() {
    let mut schedule = schedule(20, 8, Duration::ZERO);
    (10..40).for_each(|id| schedule.line_up(id, at(5)));
    (0..10).for_each(|id| schedule.line_up(id, Time::ZERO));
    while let Some(id) = schedule.next(at(0)) {
        schedule.start(id, Work::Page, at(0));
        schedule.line_up(id, Time::ZERO);
    }
    assert!((10..=15).contains(&schedule.flights.len()), "{}", schedule.flights.len());
}

#[test]
fn requests_that_take_long_make_way_and_their_hosts_then_leave_slots_free() {
    let mut schedule = schedule(10, 1, Duration::ZERO);
    let start_all = |schedule: &mut Schedule, now| {
        let mut started = Vec::new();
        while let Some(id) = schedule.next(now) {
            started.push((id, schedule.start(id, Work::Page, now).0));
        }
        started
    };
    (0..20).for_each(|id| schedule.line_up(id, Time::ZERO));
    let first = start_all(&mut schedule, at(0));
    assert_eq!(schedule.withdraw_slow(at(1)), [0; 0]);
    let withdrawn = schedule.withdraw_slow(at(2));
    assert_eq!((first.len(), withdrawn.len(), schedule.withdraw_slow(at(3)).len()), (10, 7, 0));
    let mut flying = first;
    for second in 3..20 {
        for (id, lease) in flying {
            schedule.end(lease, at(3 * second));
            schedule.line_up(id, Time::ZERO);
        }
        flying = start_all(&mut schedule, at(3 * second));
    }
    // By now all are slow, so none is withdrawn, and those that end leave their slots to a newcomer.
    schedule.line_up(20, Time::ZERO);
    assert_eq!((schedule.flights.slow(), schedule.withdraw_slow(at(90)).len()), (10, 0));
    schedule.end(flying[0].1, at(90));
    assert_eq!(schedule.next(at(90)), Some(20));
}

#[test]
fn on_a_slow_line_no_request_is_withdrawn() {
    let mut schedule = schedule(2, 1, Duration::ZERO);
    for round in 0..200 {
        let (lease, _) = schedule.start(0, Work::Page, at(5 * round));
        let flight = schedule.end(lease, at(5 * round + 5));
        schedule.answered(&flight, at(5 * round + 5));
    }
    (1..4).for_each(|id| schedule.line_up(id, Time::ZERO));
    while let Some(id) = schedule.next(at(1000)) {
        schedule.start(id, Work::Page, at(1000));
    }
    assert_eq!([schedule.withdraw_slow(at(1010)).len(), schedule.withdraw_slow(at(1060)).len()], [0, 1]);
}

#[test]
fn a_refusal_doubles_the_delay_once_for_requests_that_were_sent_as_fast_and_it_recovers_slowly() {
    let mut schedule = schedule(8, 2, SECOND);
    let leases = [0, 1].map(|time| schedule.start(0, Work::Page, at(time)).0);
    let flights = leases.map(|lease| schedule.end(lease, at(2)));
    flights.iter().for_each(|flight| schedule.slow_down(0, flight.delay));
    assert_eq!(schedule.delay(0), 2 * SECOND);
    let mut answers = 0;
    while schedule.delay(0) > SECOND {
        schedule.answered(&flights[0], at(2));
        answers += 1;
    }
    assert_eq!(answers, 17);
}

/// Lets each of the first `hosts` send requests that end at once, and returns their hosts and starts in milliseconds.
fn first_starts(schedule: &mut Schedule, hosts: usize, count: usize) -> Vec<(QueueId, u128)> {
    (0..hosts).for_each(|queue| schedule.line_up(queue, Time::ZERO));
    let mut now = at(0);
    let mut starts = Vec::new();
    while starts.len() < count {
        now = now.max(schedule.next_due().unwrap());
        if let Some(queue) = schedule.next(now) {
            let (lease, _) = schedule.start(queue, Work::Page, now);
            schedule.end(lease, now);
            schedule.line_up(queue, Time::ZERO);
            starts.push((queue, now.since(at(0)).as_millis()));
        }
    }
    starts
}

#[test]
fn the_hosts_of_one_address_take_turns_and_hold_up_no_other() {
    let mut schedule = schedule(8, 2, SECOND);
    for queue in 0..21 {
        schedule.set_address(queue, Some([10, 0, 0, u8::from(queue == 20)].into()));
    }
    let (alone, sharing): (Vec<_>, Vec<_>) =
        first_starts(&mut schedule, 21, 66).into_iter().partition(|start| start.0 == 20);
    assert_eq!(alone, Vec::from_iter((0..6).map(|number| (20, 1000 * number))));
    assert_eq!(sharing, Vec::from_iter((0..60).map(|number| (number as usize % 20, 100 * number))));
}

#[test]
fn a_table_wins_over_the_general_delay() {
    let mut schedule = Schedule::new(&Settings::default(), 8, false);
    for millis in [20, 3000] {
        schedule.add_queue(&HostSettings { delay: Some(Duration::from_millis(millis)), ..HostSettings::default() });
    }
    schedule.set_address(0, Some([10, 0, 0, 1].into()));
    assert_eq!(first_starts(&mut schedule, 2, 4), [(0, 0), (1, 0), (0, 20), (0, 40)]);
    assert_eq!(schedule.allowed_at(1), at(3));
}

#[test]
fn in_a_job_each_request_needs_a_claim_on_its_address() {
    let mut schedule = Schedule::new(&Settings::default(), 8, true);
    let address = IpAddr::from([10, 0, 0, 1]);
    for queue in 0..2 {
        schedule.add_queue(&HostSettings::default());
        schedule.set_address(queue, Some(address));
        schedule.line_up(queue, Time::ZERO);
    }
    for (now, wait) in [(at(0), SECOND), (at(1), Duration::ZERO)] {
        assert_eq!(schedule.next(now), None);
        assert_eq!(schedule.take_address_claims(), [(address, SECOND / 10)]);
        schedule.answer_address_claim(address, wait, now);
    }
    assert_eq!(schedule.next(at(1)), Some(0));
    schedule.start(0, Work::Page, at(1));
    assert_eq!((schedule.next(at(2)), schedule.take_address_claims().len()), (None, 1));
}

/// The hosts of `requests` in turn, which are sent one at a time to 40 hosts that never run out of URLs.
fn turns_with_working_set(hosts: usize, latency: Duration, requests: u32) -> Vec<QueueId> {
    let mut schedule = schedule(1, 1, Duration::ZERO);
    schedule.limit_working_set(hosts);
    (0..40).for_each(|id| schedule.line_up(id, Time::ZERO));
    let send = |request| {
        let now = at(0) + latency * request;
        let id = schedule.next(now).unwrap();
        let (flight, _) = schedule.start(id, Work::Page, now);
        schedule.end(flight, now + latency);
        schedule.line_up(id, Time::ZERO);
        id
    };
    (0..requests).map(send).collect()
}

fn distinct(hosts: &[QueueId]) -> usize {
    hosts.iter().collect::<std::collections::HashSet<_>>().len()
}

#[test]
fn a_set_of_hosts_works_at_a_time_and_endless_ones_make_way() {
    let turns = turns_with_working_set(4, SECOND / 100, 6000);
    assert_eq!(distinct(&turns[..150]), 4);
    assert!(turns.windows(40).all(|window| distinct(window) <= 8));
    assert_eq!(distinct(&turns[..4000]), 40);
}

#[test]
fn the_working_set_stays_small_enough_for_its_connections_to_last() {
    assert!(distinct(&turns_with_working_set(30, SECOND / 4, 200)) <= 10);
}

#[test]
fn hosts_that_all_have_a_connection_all_take_turns() {
    assert_eq!(distinct(&turns_with_working_set(40, SECOND / 4, 80)), 40);
}
