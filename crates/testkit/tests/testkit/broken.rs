//! The suite can fail: each fault here is caught by the behaviour that is about it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use babelqueue_testkit::suite::{self, delay, inspect, lease, publish, reserve, settle};
use babelqueue_transport::admin::Admin;
use babelqueue_transport::{
    Action, Capabilities, ConsumeOptions, Consumer, Delivery, Demand, Error, Feature,
    MemoryTransport, Outgoing, QueueName, Receipt, Settled, Transport,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    TrimsBodies,
    ReversesBatches,
    LosesTheLastOfABatch,
    IgnoresDelays,
    TakesHeadersItDeclaresMissing,
    IgnoresTheByteBudget,
    IgnoresStop,
    ForgetsCrashes,
    NeverRenews,
    HidesLostLeases,
    ReleasesInPlace,
    DiscardsDeadLetters,
}

#[derive(Debug)]
struct Broken<T>(T, Fault);

#[async_trait]
impl Transport for Broken<MemoryTransport> {
    async fn publish(&self, queue: &QueueName, mut batch: Vec<Outgoing>) -> Vec<Result<(), Error>> {
        let results = vec![Ok(()); batch.len()];
        match self.1 {
            Fault::TrimsBodies => batch.iter_mut().for_each(|message| {
                *message = Outgoing::new(message.body().trim_ascii().to_vec());
            }),
            Fault::IgnoresDelays => batch.iter_mut().for_each(|message| {
                *message = message.clone().with_delay(Duration::ZERO);
            }),
            Fault::ReversesBatches => batch.reverse(),
            Fault::LosesTheLastOfABatch => drop(batch.pop()),
            _ => {}
        }
        self.0.publish(queue, batch).await;
        results
    }

    async fn consume(
        &self,
        queue: &QueueName,
        options: ConsumeOptions,
    ) -> Result<Arc<dyn Consumer>, Error> {
        let consumer = self.0.consume(queue, options).await?;
        Ok(Arc::new(Broken(consumer, self.1)))
    }

    fn capabilities(&self, queue: &QueueName) -> Capabilities {
        let all = self.0.capabilities(queue);
        match self.1 {
            Fault::TakesHeadersItDeclaresMissing => all.without(Feature::Headers),
            _ => all,
        }
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.0.admin()
    }
}

#[async_trait]
impl Consumer for Broken<Arc<dyn Consumer>> {
    async fn reserve(&self, mut demand: Demand) -> Result<Vec<Delivery>, Error> {
        if self.1 == Fault::IgnoresTheByteBudget {
            demand = demand.with_bytes(usize::MAX);
        }
        let deliveries = self.0.reserve(demand).await?.into_iter();
        Ok(match self.1 {
            Fault::ForgetsCrashes => deliveries.map(|d| d.with_crashes(0)).collect(),
            _ => deliveries.collect(),
        })
    }

    async fn settle(&self, mut batch: Vec<(Receipt, Action)>) -> Vec<Result<Settled, Error>> {
        for (_, action) in &mut batch {
            match (self.1, &action) {
                (Fault::ReleasesInPlace, Action::Release { .. }) => *action = Action::GiveBack,
                (Fault::DiscardsDeadLetters, Action::DeadLetter { .. }) => *action = Action::Ack,
                _ => {}
            }
        }
        let results = self.0.settle(batch).await;
        match self.1 {
            Fault::HidesLostLeases => vec![Ok(Settled::Done); results.len()],
            _ => results,
        }
    }

    async fn extend(&self, receipts: &[Receipt]) -> Vec<Result<Settled, Error>> {
        match self.1 {
            Fault::NeverRenews => vec![Ok(Settled::Done); receipts.len()],
            _ => self.0.extend(receipts).await,
        }
    }

    async fn stop(&self) {
        if self.1 != Fault::IgnoresStop {
            self.0.stop().await;
        }
    }
}

macro_rules! caught {
    ($($test:ident: $fault:ident, $behaviour:path, $complaint:literal;)*) => {$(
        #[test]
        #[should_panic(expected = $complaint)]
        fn $test() {
            let transport = Broken(MemoryTransport::new(), Fault::$fault);
            suite::run(async { (transport, "orders".parse().unwrap()) }, $behaviour);
        }
    )*};
}

caught! {
    changed_bytes_are_caught: TrimsBodies,
        publish::a_message_arrives_byte_for_byte_and_uncounted, "the bytes changed";
    a_wrong_order_is_caught: ReversesBatches,
        publish::messages_arrive_in_the_order_they_were_sent, "the sequence of messages";
    a_lost_message_is_caught: LosesTheLastOfABatch,
        publish::a_batch_stores_exactly_the_messages_it_reports_as_stored, "waiting for a delivery";
    an_early_delivery_is_caught: IgnoresDelays,
        delay::a_delayed_message_is_never_early_or_is_refused, "delivered early";
    a_false_declaration_is_caught: TakesHeadersItDeclaresMissing,
        publish::headers_outlive_every_requeue_or_are_refused, "declared missing is refused";
    an_overspent_budget_is_caught: IgnoresTheByteBudget,
        reserve::a_reserve_keeps_to_its_byte_budget, "took 8 kB";
    a_reserve_that_outlives_stop_is_caught: IgnoresStop,
        reserve::stop_ends_a_waiting_reserve_and_no_call_waits_behind_it, "waiting for reserve";
    an_uncounted_crash_is_caught: ForgetsCrashes,
        lease::an_abandoned_message_returns_with_each_crash_counted, "a crash counts once";
    a_pretended_renewal_is_caught: NeverRenews,
        lease::a_renewed_lease_outlasts_its_length, "an unexpected delivery";
    an_unguarded_settle_is_caught: HidesLostLeases,
        lease::a_late_settle_or_renewal_changes_nothing, "a late settle";
    a_release_that_starves_others_is_caught: ReleasesInPlace,
        settle::a_released_message_goes_behind_the_waiting_ones, "the sequence of messages";
    a_lost_dead_letter_is_caught: DiscardsDeadLetters,
        inspect::a_dead_letter_is_stored_once_with_its_bytes_and_headers, "the right counts";
}
