#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::pg::Oid;
    use crate::shared::wakeup::Wakeup;

    /// Among this many tables, some of each database hash as some of the others' do. No such databases exist.
    #[pg_test]
    fn a_commit_wakes_its_own_database_whatever_others_have_done() {
        let (databases, tables) = ([0xF000_0001, 0xF000_0002, 0xF000_0003].map(Oid::from), 20_000..24_000);
        let of = |database| tables.clone().map(move |table| Wakeup::Table(database, table.into()));
        let marks = databases.map(|database| of(database).map(Wakeup::arm).collect::<Vec<_>>());
        of(databases[0]).chain(of(databases[1])).for_each(Wakeup::fire);

        assert!(of(databases[0]).zip(&marks[0]).all(|(table, &mark)| table.has_fired(mark)));
        assert!(of(databases[2]).zip(&marks[2]).all(|(table, &mark)| !table.has_fired(mark)));
        for table in of(databases[2]) {
            let (mark, own) = (Wakeup::Database(databases[2]).arm(), table.arm());
            table.fire();
            assert!(table.has_fired(own) && Wakeup::Database(databases[2]).has_fired(mark));
        }
    }

    #[pg_test]
    fn a_database_whose_counter_is_taken_is_woken() {
        let databases = || (0xE000_0000..0xE000_0040u32).map(Oid::from);
        let of = |database| (20_000..22_000).map(move |table| Wakeup::Table(database, table.into()));
        let waiting: Vec<_> = databases()
            .map(|database| (Wakeup::Database(database).arm(), of(database).map(Wakeup::arm).collect::<Vec<_>>()))
            .collect();
        let mut woken = 0;
        for (database, (mark, marks)) in databases().zip(waiting) {
            if of(database).zip(marks).any(|(table, mark)| table.has_fired(mark)) {
                assert!(Wakeup::Database(database).has_fired(mark));
                woken += 1;
            }
        }
        assert!(woken > 0);
        databases().flat_map(of).for_each(Wakeup::fire);
    }
}
