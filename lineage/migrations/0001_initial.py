import uuid

import django.db.models.deletion
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import lineage.db.deletion
import lineage.db.operations
import lineage.fields
import lineage.triggers


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Attempt',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('number', models.IntegerField(help_text='Its place in the thread, from 1.')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('purpose', models.CharField(choices=[('conversation', 'Conversation'), ('summary', 'Summary'), ('replay', 'Replay')], default='conversation')),
                ('tier', models.CharField(choices=[('full', 'Full: rows, and each request as an object'), ('lean', 'Lean: rows only'), ('fingerprint', 'Fingerprint: digests, provenance and usage, but no text')])),
                ('api', models.CharField()),
                ('provider', models.CharField()),
                ('model', lineage.fields.EscapedTextField(blank=True, help_text='The model asked for.')),
                ('forms', models.JSONField(blank=True, help_text='By sequence number, the form and digest of each message that it wrote anew.', null=True)),
                ('last_seq', models.IntegerField(db_default=0, help_text="The thread's newest message then.")),
                ('layout', models.TextField(help_text="The request's keys, numbers and switches, in order.")),
                ('frame', lineage.fields.DigestField(help_text="The digests of the layout's other values, end to end.")),
                ('fingerprint', lineage.fields.DigestField(help_text='SHA-256 of the messages, with sorted keys.')),
                ('digest', lineage.fields.DigestField(help_text='SHA-256 of the whole request, in its own key order.')),
                ('items_length', models.IntegerField()),
                ('items_digest', lineage.fields.DigestField(help_text='Lets the next request match only what it adds.')),
                ('store', models.UUIDField(blank=True, help_text='Where its payload was sent.', null=True)),
                ('assembly_revision', models.CharField(blank=True)),
                ('assembly_config', lineage.fields.DigestField(blank=True, help_text='A frame value.', null=True)),
                ('prompt_version', models.CharField(blank=True)),
                ('pinned_facts', lineage.fields.DigestField(blank=True, help_text='A frame value.', null=True)),
                ('retrieved', lineage.fields.IntegerArrayField(blank=True, null=True)),
                ('context_window', models.IntegerField(blank=True, null=True)),
                ('estimated_tokens', models.IntegerField(blank=True, null=True)),
                ('idempotency_key', models.CharField(blank=True)),
                ('lease_until', models.DateTimeField(blank=True, help_text='While it is unsettled, other turns give way until then.', null=True)),
                ('status', models.CharField(choices=[('sent', 'Sent'), ('ok', 'OK'), ('error', 'Error'), ('timeout', 'Timeout'), ('incomplete', 'Incomplete')], default='sent')),
                ('model_reported', lineage.fields.EscapedTextField(blank=True, db_default='')),
                ('response_id', lineage.fields.EscapedTextField(blank=True, db_default='')),
                ('envelope_shape', lineage.fields.DigestField(blank=True, help_text='A frame value.', null=True)),
                ('envelope', models.TextField(blank=True, db_default='', help_text='What fills the shape.')),
                ('input_tokens', models.BigIntegerField(blank=True, null=True)),
                ('output_tokens', models.BigIntegerField(blank=True, null=True)),
                ('cache_read_tokens', models.BigIntegerField(blank=True, null=True)),
                ('cache_write_tokens', models.BigIntegerField(blank=True, null=True)),
                ('latency_ms', models.BigIntegerField(blank=True, null=True)),
                ('error', lineage.fields.EscapedTextField(blank=True, db_default='')),
            ],
            options={
                'verbose_name': 'call',
                'ordering': ['number'],
            },
        ),
        migrations.CreateModel(
            name='FrameValue',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('digest', lineage.fields.DigestField()),
                ('written', models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name='Hiding',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.PositiveIntegerField()),
                ('revision', models.PositiveIntegerField(blank=True, help_text='The sequence number of the message that takes its place.', null=True)),
                ('attempt_number', models.PositiveIntegerField(db_default=1, editable=False, help_text='The first call that it can affect.')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name='Prompt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=200)),
                ('version', models.PositiveIntegerField()),
                ('text', lineage.fields.EscapedTextField()),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'ordering': ['name', 'version'],
            },
        ),
        migrations.CreateModel(
            name='Snapshot',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('runs', lineage.fields.IntegerArrayField(help_text='The first and last sequence number of each run of members.')),
            ],
        ),
        migrations.CreateModel(
            name='Subject',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('key', models.CharField(max_length=255)),
                ('labels', models.JSONField(blank=True, db_default={}, default=dict)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('held', models.BooleanField(db_default=False, default=False, editable=False)),
                ('restricted', models.BooleanField(db_default=False, default=False, editable=False)),
                ('erasing', models.BooleanField(db_default=False, default=False, editable=False)),
            ],
        ),
        migrations.CreateModel(
            name='Summary',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('text', lineage.fields.EscapedTextField()),
                ('runs', lineage.fields.IntegerArrayField(help_text='The sequence numbers that it stands in for, as runs.')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                'verbose_name_plural': 'summaries',
                'ordering': ['id'],
            },
        ),
        migrations.CreateModel(
            name='Thread',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('key', models.CharField(max_length=255)),
                ('labels', models.JSONField(blank=True, db_default={}, default=dict)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('held', models.BooleanField(db_default=False, default=False, editable=False)),
                ('restricted', models.BooleanField(db_default=False, default=False, editable=False)),
                ('erasing', models.BooleanField(db_default=False, default=False, editable=False)),
                ('active_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('frozen_through', models.IntegerField(db_default=0, default=0, editable=False, help_text='The highest sequence number that a snapshot refers to.')),
                ('version', models.UUIDField(default=uuid.uuid4, editable=False, help_text='Replaced whenever the history moves.')),
            ],
        ),
        migrations.CreateModel(
            name='Amendment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('source', models.CharField()),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('written', models.TextField(help_text='Every fact, as one JSON object.')),
                ('digest', lineage.fields.DigestField(help_text='Of the source and facts: a second delivery adds nothing.')),
                ('input_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('output_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('cache_read_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('cache_write_tokens', models.PositiveBigIntegerField(blank=True, null=True)),
                ('attempt', lineage.fields.ReferenceForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='amendments', to='lineage.attempt')),
            ],
            options={
                'ordering': ['id'],
            },
        ),
        migrations.CreateModel(
            name='Message',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField(help_text='Its place in the order of storing, from 1.')),
                ('follows', models.IntegerField(blank=True, help_text='The sequence number before it on its branch.', null=True)),
                ('replaces', models.IntegerField(blank=True, help_text='The sequence number of which it is a revision.', null=True)),
                ('backfilled', models.BooleanField(db_default=False, default=False, help_text='Imported after later messages, so the current branch stays.')),
                ('role', models.CharField(choices=[('system', 'System'), ('user', 'User'), ('assistant', 'Assistant'), ('tool', 'Tool')])),
                ('text', lineage.fields.EscapedTextField(blank=True)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('api', models.CharField(db_default='openai.chat', default='openai.chat')),
                ('form', models.TextField(blank=True, db_default='', help_text='The JSON around the text.')),
                ('key', lineage.fields.DigestField(blank=True, help_text='The same for every echo.', null=True)),
                ('digest', lineage.fields.DigestField(blank=True, help_text='Of the JSON as first written.', null=True)),
                ('attempt', lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='replies', to='lineage.attempt')),
                ('source', lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.message')),
            ],
            options={
                'ordering': ['seq'],
            },
        ),
        migrations.AddField(
            model_name='attempt',
            name='source',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.message'),
        ),
        migrations.CreateModel(
            name='Organization',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid7, editable=False, primary_key=True, serialize=False)),
                ('slug', models.SlugField(max_length=255, unique=True)),
                ('tier', models.CharField(choices=[('full', 'Full: rows, and each request as an object'), ('lean', 'Lean: rows only'), ('fingerprint', 'Fingerprint: digests, provenance and usage, but no text')], default='full', help_text='Applies to later calls.')),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
            ],
            options={
                'ordering': ['slug'],
                'constraints': [models.CheckConstraint(condition=models.Q(('tier__in', ['full', 'lean', 'fingerprint'])), name='organization_has_a_tier')],
            },
        ),
        migrations.CreateModel(
            name='ErasedKey',
            fields=[
                ('hash', lineage.fields.DigestField(primary_key=True, serialize=False)),
                ('organization', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='+', to='lineage.organization')),
            ],
        ),
        migrations.AddField(
            model_name='attempt',
            name='organization',
            field=lineage.fields.ReferenceForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='attempts', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='prompt',
            name='organization',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='prompts', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='prompt',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='attempts', to='lineage.prompt'),
        ),
        migrations.AddField(
            model_name='snapshot',
            name='continues',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.snapshot'),
        ),
        migrations.AddField(
            model_name='message',
            name='snapshot',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.snapshot'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='snapshot',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='attempts', to='lineage.snapshot'),
        ),
        migrations.AddField(
            model_name='subject',
            name='organization',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='%(class)ss', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='summary',
            name='written_by',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, help_text='The call that wrote it, on a side thread. None if the application did.', null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='+', to='lineage.attempt'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='summary',
            field=lineage.fields.ReferenceForeignKey(blank=True, db_constraint=False, db_index=False, null=True, on_delete=django.db.models.deletion.DO_NOTHING, related_name='attempts', to='lineage.summary'),
        ),
        migrations.AddField(
            model_name='thread',
            name='organization',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='%(class)ss', to='lineage.organization'),
        ),
        migrations.AddField(
            model_name='thread',
            name='parent',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, help_text='Set on a thread that only serves another, such as a replay.', null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='side_threads', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='thread',
            name='subject',
            field=lineage.fields.OwnerForeignKey(blank=True, db_constraint=False, null=True, on_delete=lineage.db.deletion.cascade_in_sql, related_name='threads', to='lineage.subject'),
        ),
        migrations.AddField(
            model_name='summary',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='summaries', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='snapshot',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='snapshots', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='message',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='messages', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='hiding',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='hidings', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='framevalue',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='+', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='attempt',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, db_index=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='attempts', to='lineage.thread'),
        ),
        migrations.AddField(
            model_name='amendment',
            name='thread',
            field=lineage.fields.OwnerForeignKey(db_constraint=False, on_delete=lineage.db.deletion.cascade_in_sql, related_name='amendments', to='lineage.thread'),
        ),
        lineage.db.operations.BatchOperation(
            pgtrigger.migrations.AddTrigger(
                model_name='organization',
                trigger=pgtrigger.compiler.Trigger(name='keeps_its_name', sql=lineage.triggers.RuleSql(condition='WHEN ((NEW.id, NEW.slug) <> (OLD.id, OLD.slug))', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': an organization keeps its id and slug';", hash='916899e48f0edc7262aa4afe0c06ecc55761d909', operation='UPDATE', pgid='pgtrigger_keeps_its_name_075c2', table='lineage_organization', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='organization',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='1a4e7b0c23cd175009574cb17af5422c3ef00e12', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_901c0', table='lineage_organization', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedkey',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='acdf84577a442059f20b1e928598326d4bbf338e', operation='UPDATE', pgid='pgtrigger_frozen_e0816', table='lineage_erasedkey', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedkey',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='b867a40ace20d6d7c269da41ee020cc0d325fda8', operation='DELETE', pgid='pgtrigger_no_delete_5b861', table='lineage_erasedkey', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='erasedkey',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='3c82eeca8653f4a39e0687a4dc2c937b3da09c45', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_80ddd', table='lineage_erasedkey', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='prompt',
                constraint=models.UniqueConstraint(fields=('organization', 'name', 'version'), name='prompt_version_is_unique'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='prompt',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='fde141faa94a11e5e05a19fafe3cdafdf6878f8a', operation='UPDATE', pgid='pgtrigger_frozen_4828b', table='lineage_prompt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='prompt',
                trigger=pgtrigger.compiler.Trigger(name='no_delete', sql=lineage.triggers.RuleSql(condition='WHEN (true)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows are never deleted';", hash='5d725198b9c8e3e7af9f7cd82708d7e26bbb9016', operation='DELETE', pgid='pgtrigger_no_delete_1c04b', table='lineage_prompt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='prompt',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='bc752cc2e19410cf3582e1196827cc7808351271', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_987ac', table='lineage_prompt', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='subject',
                constraint=models.UniqueConstraint(fields=('organization', 'key'), name='subject_key_is_unique'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='subject',
                trigger=pgtrigger.compiler.Trigger(name='keeps_its_identity', sql=lineage.triggers.RuleSql(condition='WHEN ((NEW.id, NEW.organization_id, NEW.key) <> (OLD.id, OLD.organization_id, OLD.key))', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a subject keeps its id, organization and key';", hash='bddf058a8e56986ed2a10046b8ffc379caa933ba', operation='UPDATE', pgid='pgtrigger_keeps_its_identity_d3185', table='lineage_subject', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='subject',
                trigger=pgtrigger.compiler.Trigger(name='hold_stops_deletion', sql=lineage.triggers.RuleSql(condition='WHEN (OLD.held)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': the subject is on hold';", hash='c6cc9a657146298f737229e131dc5dd8365734f5', operation='DELETE', pgid='pgtrigger_hold_stops_deletion_ed59e', table='lineage_subject', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='subject',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='9a7be49520c86ba973bed8f4ca9423b4939d4317', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_38174', table='lineage_subject', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='thread',
                constraint=models.UniqueConstraint(fields=('organization', 'key'), name='thread_key_is_unique'),
            ),
            migrations.AddConstraint(
                model_name='thread',
                constraint=lineage.fields.CascadeConstraint(field='subject', name='thread_goes_with_subject'),
            ),
            migrations.AddConstraint(
                model_name='thread',
                constraint=lineage.fields.CascadeConstraint(field='parent', name='thread_goes_with_parent'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='thread',
                trigger=pgtrigger.compiler.Trigger(name='keeps_its_identity', sql=lineage.triggers.RuleSql(condition='WHEN (\n                    (NEW.id, NEW.organization_id, NEW.key, NEW.parent_id, NEW.subject_id)\n                    IS DISTINCT FROM (OLD.id, OLD.organization_id, OLD.key, OLD.parent_id,\n                                      coalesce(OLD.subject_id, NEW.subject_id))\n                )', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a thread keeps its id, organization, key, parent and subject';", hash='c43ffafd974f5969413a5803992e83b1658b52c7', operation='UPDATE', pgid='pgtrigger_keeps_its_identity_1ff1b', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='thread',
                trigger=pgtrigger.compiler.Trigger(name='never_thaws', sql=lineage.triggers.RuleSql(condition='WHEN (NEW.frozen_through < OLD.frozen_through)', func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': referenced messages stay frozen';", hash='16326d0453e92e9a9353012248a6c54ecb787623', operation='UPDATE', pgid='pgtrigger_never_thaws_5dc40', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='thread',
                trigger=pgtrigger.compiler.Trigger(name='stays_with_its_subject', sql=lineage.triggers.RuleSql(func="\n                    IF (SELECT organization_id <> NEW.organization_id\n                        FROM lineage_subject WHERE id = NEW.subject_id)\n                    OR (SELECT (organization_id, subject_id)\n                            IS DISTINCT FROM (NEW.organization_id, NEW.subject_id)\n                        FROM lineage_thread WHERE id = NEW.parent_id)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its subject or parent belongs elsewhere'; END IF;\n                    RETURN NEW;\n                ", hash='04aa6df09246d663e936c8ceaa807c5d6c8fee61', operation='INSERT OR UPDATE OF "subject_id"', pgid='pgtrigger_stays_with_its_subject_68ad0', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='thread',
                trigger=pgtrigger.compiler.Trigger(name='hold_stops_deletion', sql=lineage.triggers.RuleSql(func="\n                    IF OLD.held\n                    OR (SELECT held FROM lineage_subject WHERE id = OLD.subject_id FOR SHARE)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': the thread is on hold'; END IF;\n                    RETURN OLD;\n                ", hash='7b777f2be281809781bad203d56ee668b0001baa', operation='DELETE', pgid='pgtrigger_hold_stops_deletion_b963c', table='lineage_thread', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='thread',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='fe366af90af3abec9cb2424031af27a0d58ff9ff', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_2e957', table='lineage_thread', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='summary',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='summary_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='summary',
                trigger=pgtrigger.compiler.Trigger(name='covers_its_own_messages', sql=lineage.triggers.RuleSql(func="\n                    UPDATE lineage_thread SET frozen_through = greatest(\n                        frozen_through, (SELECT max(seq) FROM unnest(NEW.runs) seq))\n                    WHERE id = NEW.thread_id;\n                    FOR i IN 1 .. greatest(cardinality(NEW.runs), 1) BY 2 LOOP\n                        IF (SELECT count(*) > 0 AND count(*) = NEW.runs[i + 1] - NEW.runs[i] + 1\n                            FROM lineage_message WHERE thread_id = NEW.thread_id\n                                AND seq BETWEEN NEW.runs[i] AND NEW.runs[i + 1]) IS NOT TRUE\n                        THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it must stand in for messages of its own thread'; END IF;\n                    END LOOP;\n                    IF NEW.written_by_id IS NOT NULL AND NOT EXISTS (\n                        SELECT FROM lineage_attempt attempt\n                        JOIN lineage_thread side ON side.id = attempt.thread_id\n                        WHERE attempt.id = NEW.written_by_id AND side.parent_id = NEW.thread_id)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its call must be on a side thread of its own'; END IF;\n                    RETURN NEW;\n                ", hash='db558400a8753832781cbc855b6e55eb21e4e7d8', operation='INSERT', pgid='pgtrigger_covers_its_own_messages_542d0', table='lineage_summary', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='summary',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='c7797b882f1df1548b3fb6ed9e455acb7587f3e1', operation='UPDATE', pgid='pgtrigger_frozen_4451b', table='lineage_summary', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='summary',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='b141c7e92edb4957d16ef33f2021a6f86b05758d', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_02339', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_summary', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='summary',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='5112bf69be6b15727cdec9f959309e0343f892fd', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_146dd', table='lineage_summary', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='snapshot',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='snapshot_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='snapshot',
                trigger=pgtrigger.compiler.Trigger(name='members_exist_and_freeze', sql=lineage.triggers.RuleSql(declare='DECLARE size bigint := 0; highest int := 0; present int := 0;', func="\n                    FOR i IN 1 .. cardinality(NEW.runs) BY 2 LOOP\n                        IF (NEW.runs[i] <= NEW.runs[i + 1]) IS NOT TRUE THEN\n                            RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a run needs a first and a last member, in order';\n                        END IF;\n                        size := size + NEW.runs[i + 1] - NEW.runs[i] + 1;\n                        highest := greatest(highest, NEW.runs[i + 1]);\n                    END LOOP;\n                    IF size > 256 THEN\n                        RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a snapshot has at most 256 members';\n                    END IF;\n\n                    UPDATE lineage_thread SET frozen_through = highest\n                    WHERE id = NEW.thread_id AND frozen_through < highest;\n\n                    FOR i IN 1 .. cardinality(NEW.runs) BY 2 LOOP\n                        SELECT present + count(*) INTO present FROM lineage_message\n                        WHERE thread_id = NEW.thread_id\n                            AND seq BETWEEN NEW.runs[i] AND NEW.runs[i + 1];\n                    END LOOP;\n                    IF present <> size THEN\n                        RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': every member must be a message of the same thread';\n                    END IF;\n\n                    IF NEW.continues_id IS NOT NULL THEN\n                        PERFORM FROM lineage_snapshot\n                        WHERE id = NEW.continues_id AND thread_id = NEW.thread_id;\n                        IF NOT FOUND THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a chain stays in one thread'; END IF;\n                    END IF;\n                    RETURN NEW;\n                ", hash='2420f941113851723820a8e24db34fcd3ba8993e', operation='INSERT', pgid='pgtrigger_members_exist_and_freeze_187cc', table='lineage_snapshot', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='snapshot',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='5aa80d20c241964e6ed8f5f03a8ed01a1f1da1d1', operation='UPDATE', pgid='pgtrigger_frozen_24e64', table='lineage_snapshot', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='snapshot',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='8f3fa2e27fdf6effd7a8375f492b38da9aca34f7', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_3a037', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_snapshot', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='snapshot',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='9344d5d8493344d9f5bdaede611e2b64bcec1a8f', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_9a71e', table='lineage_snapshot', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='message',
                index=models.Index(condition=models.Q(('attempt__isnull', False)), fields=['attempt'], name='replies'),
            ),
            migrations.AddConstraint(
                model_name='message',
                constraint=models.UniqueConstraint(fields=('thread', 'seq'), name='message_seq_is_unique'),
            ),
            migrations.AddConstraint(
                model_name='message',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='message_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='message',
                constraint=models.CheckConstraint(condition=models.Q(('role__in', ['system', 'user', 'assistant', 'tool']), ('seq__gt', 0)), name='message_has_a_seq_and_role'),
            ),
            migrations.AddConstraint(
                model_name='message',
                constraint=models.CheckConstraint(condition=models.Q(models.Q(('attempt', None), ('snapshot', None), ('source', None)), models.Q(('attempt__isnull', False), ('role', 'assistant'), ('snapshot__isnull', False)), _connector='OR'), name='only_a_reply_has_lineage'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='message',
                trigger=pgtrigger.compiler.Trigger(name='lineage_is_its_attempts', sql=lineage.triggers.RuleSql(condition='WHEN (NEW.attempt_id IS NOT NULL)', func="\n                    PERFORM FROM lineage_attempt\n                    WHERE id = NEW.attempt_id AND status = 'sent'\n                        AND (thread_id, snapshot_id, source_id)\n                        IS NOT DISTINCT FROM (NEW.thread_id, NEW.snapshot_id, NEW.source_id)\n                    FOR NO KEY UPDATE;\n                    IF NOT FOUND THEN\n                        RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a reply has the thread, snapshot and source of an open attempt';\n                    END IF;\n                    RETURN NEW;\n                ", hash='e08e3a20d553b52764de4b9e2c9bcc77ddacaeca', operation='INSERT', pgid='pgtrigger_lineage_is_its_attempts_a44b2', table='lineage_message', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='message',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{role,text,form,key,digest}'::text[] <> to_jsonb(OLD) - '{role,text,form,key,digest}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only role, text, form, key, digest may change'; END IF; RETURN NEW;", hash='96d5db408b5edad90694bddd8e0bc3f1cb529522', operation='UPDATE', pgid='pgtrigger_frozen_693e8', table='lineage_message', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='message',
                trigger=pgtrigger.compiler.Trigger(name='referenced_never_changes', sql=lineage.triggers.RuleSql(func="\n                    UPDATE lineage_thread SET version = gen_random_uuid()\n                    WHERE id = OLD.thread_id AND frozen_through < OLD.seq;\n                    IF NOT FOUND OR OLD.attempt_id IS NOT NULL THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a referenced message or recorded reply changes never, and goes with its thread'; END IF;\n                    IF NEW.text <> OLD.text AND NEW.form = OLD.form THEN NEW.form := ''; END IF;\n                    NEW.key := NULL;\n                    NEW.digest := NULL;\n                    RETURN NEW;\n                ", hash='b103fdfc97b6cd8eeac6e79ba50792aa774d4520', operation='UPDATE', pgid='pgtrigger_referenced_never_changes_26d3d', table='lineage_message', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='message',
                trigger=pgtrigger.compiler.Trigger(name='referenced_stays', sql=lineage.triggers.RuleSql(func="\n                    UPDATE lineage_thread SET version = gen_random_uuid()\n                    WHERE id = ANY (ARRAY(SELECT DISTINCT thread_id FROM gone));\n                    IF FOUND AND EXISTS (\n                        SELECT FROM gone JOIN lineage_thread thread ON thread.id = gone.thread_id\n                        WHERE gone.seq <= thread.frozen_through OR gone.attempt_id IS NOT NULL\n                    ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': a referenced message or recorded reply changes never, and goes with its thread'; END IF;\n                    RETURN NULL;\n                ", hash='151f47bd003bc86ba064be247a68f97021b47970', level='STATEMENT', operation='DELETE', pgid='pgtrigger_referenced_stays_26ffb', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_message', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='message',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='00e79364f2ef607ae56b711b070249779df93065', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_f0fba', table='lineage_message', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='hiding',
                constraint=models.UniqueConstraint(fields=('thread', 'seq'), name='hidden_once'),
            ),
            migrations.AddConstraint(
                model_name='hiding',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='hiding_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hiding',
                trigger=pgtrigger.compiler.Trigger(name='moves_the_history', sql=lineage.triggers.RuleSql(func="\n                    UPDATE lineage_thread SET version = gen_random_uuid(),\n                        frozen_through = greatest(frozen_through, NEW.seq, NEW.revision)\n                    WHERE id = NEW.thread_id;\n                    PERFORM FROM lineage_message WHERE thread_id = NEW.thread_id AND seq = NEW.seq;\n                    IF NOT FOUND THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it must name a message of its thread'; END IF;\n                    IF NEW.revision IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_message\n                        WHERE thread_id = NEW.thread_id AND seq = NEW.revision\n                            AND replaces = NEW.seq AND seq > replaces)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its revision must be a later message that replaces it'; END IF;\n                    NEW.attempt_number := 1 + coalesce((SELECT number FROM lineage_attempt\n                        WHERE thread_id = NEW.thread_id ORDER BY number DESC LIMIT 1), 0);\n                    RETURN NEW;\n                ", hash='87e10a8bd9aee1d7773f4fa42ea0b4d1150156e4', operation='INSERT', pgid='pgtrigger_moves_the_history_b66be', table='lineage_hiding', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hiding',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='b4f64e8e41a70e466f55b1b2ad4133034b93b13d', operation='UPDATE', pgid='pgtrigger_frozen_b60e9', table='lineage_hiding', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hiding',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='1d6e34e74e19a18b93abe8d410db36b52592fb70', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_a9c10', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_hiding', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='hiding',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='f96617905968a15cc4a3a91ffe47ff50f67af8d5', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_4a0ed', table='lineage_hiding', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='framevalue',
                constraint=models.UniqueConstraint(fields=('thread', 'digest'), name='frame_value_is_unique'),
            ),
            migrations.AddConstraint(
                model_name='framevalue',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='frame_value_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='framevalue',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='48bb85009512581ae74ca6753ca7bc94755545fe', operation='UPDATE', pgid='pgtrigger_frozen_ca64a', table='lineage_framevalue', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='framevalue',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='1e8a48ba372ed77378857c732e6f89aed2a0d83b', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_c599c', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_framevalue', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='framevalue',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='cc7a3123c2bffa9ee09834bb59098200233a9ff1', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_c7d90', table='lineage_framevalue', when='BEFORE')),
            ),
            migrations.AddIndex(
                model_name='attempt',
                index=models.Index(fields=['organization', 'created_at'], name='attempts_by_time'),
            ),
            migrations.AddIndex(
                model_name='attempt',
                index=models.Index(condition=models.Q(('status', 'ok'), _negated=True), fields=['organization', 'status', 'created_at'], name='attempts_not_ok'),
            ),
            migrations.AddIndex(
                model_name='attempt',
                index=models.Index(condition=models.Q(('response_id', ''), _negated=True), fields=['response_id'], name='attempts_by_response'),
            ),
            migrations.AddIndex(
                model_name='attempt',
                index=models.Index(condition=models.Q(('idempotency_key', ''), _negated=True), fields=['thread', 'idempotency_key'], name='attempts_by_idempotency_key'),
            ),
            migrations.AddConstraint(
                model_name='attempt',
                constraint=models.UniqueConstraint(fields=('thread', 'number'), name='attempt_number_is_unique'),
            ),
            migrations.AddConstraint(
                model_name='attempt',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='attempt_goes_with_thread'),
            ),
            migrations.AddConstraint(
                model_name='attempt',
                constraint=models.CheckConstraint(condition=models.Q(('status__in', ['sent', 'ok', 'error', 'timeout', 'incomplete'])), name='attempt_has_a_status'),
            ),
            migrations.AddConstraint(
                model_name='attempt',
                constraint=models.CheckConstraint(condition=models.Q(models.Q(('envelope_shape', None), ('snapshot', None), ('tier', 'fingerprint')), models.Q(('snapshot__isnull', False), ('tier__in', ['full', 'lean'])), _connector='OR'), name='attempt_keeps_what_its_tier_does'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='starts_as_sent_in_its_thread', sql=lineage.triggers.RuleSql(func="\n                    IF NEW.status <> 'sent' THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': an attempt starts as sent'; END IF;\n                    PERFORM FROM lineage_thread thread\n                    WHERE id = NEW.thread_id AND organization_id = NEW.organization_id\n                        AND NEW.number = 1 + coalesce((SELECT number FROM lineage_attempt\n                            WHERE thread_id = thread.id ORDER BY number DESC LIMIT 1), 0)\n                        AND (NEW.snapshot_id IS NULL OR thread.id = (\n                            SELECT thread_id FROM lineage_snapshot WHERE id = NEW.snapshot_id))\n                        AND (NEW.source_id IS NULL OR thread.id = (\n                            SELECT thread_id FROM lineage_message WHERE id = NEW.source_id\n                                AND role = 'user' AND seq <= thread.frozen_through))\n                    FOR NO KEY UPDATE;\n                    IF NOT FOUND THEN\n                        RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is next in its thread, with a snapshot and user message of it';\n                    END IF;\n                    FOR i IN 1 .. length(NEW.frame) BY 16 LOOP\n                        PERFORM FROM lineage_framevalue\n                        WHERE thread_id = NEW.thread_id AND digest = substr(NEW.frame, i, 16);\n                        IF NOT FOUND THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its frame must be stored first'; END IF;\n                    END LOOP;\n                    RETURN NEW;\n                ", hash='a9a05fe3f4ea280fd4426f422f0f53d4def94c09', operation='INSERT', pgid='pgtrigger_starts_as_sent_in_its_thread_5caa9', table='lineage_attempt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='pins_its_own', sql=lineage.triggers.RuleSql(condition='WHEN (num_nonnulls(NEW.prompt_id, NEW.summary_id) > 0)', func="\n                    IF NEW.prompt_id IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_prompt\n                        WHERE id = NEW.prompt_id AND organization_id = NEW.organization_id)\n                    OR NEW.summary_id IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_summary\n                        WHERE id = NEW.summary_id AND thread_id = NEW.thread_id)\n                    THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its prompt or summary belongs elsewhere'; END IF;\n                    RETURN NEW;\n                ", hash='9625b8c9ad46b29becdc2325ba7907c006e4ed31', operation='INSERT', pgid='pgtrigger_pins_its_own_56503', table='lineage_attempt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='settled_once', sql=lineage.triggers.RuleSql(condition="WHEN (OLD.status <> 'sent' OR NEW.status = 'sent')", func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': an attempt changes only by being settled, once';", hash='d47c276ebc5e0adf6b387dbfe0c93b27221c8ddf', operation='UPDATE', pgid='pgtrigger_settled_once_2945d', table='lineage_attempt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF to_jsonb(NEW) - '{status,model_reported,response_id,envelope,envelope_shape,input_tokens,output_tokens,cache_read_tokens,cache_write_tokens,latency_ms,error}'::text[] <> to_jsonb(OLD) - '{status,model_reported,response_id,envelope,envelope_shape,input_tokens,output_tokens,cache_read_tokens,cache_write_tokens,latency_ms,error}'::text[] THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': only status, model_reported, response_id, envelope, envelope_shape, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, latency_ms, error may change'; END IF; RETURN NEW;", hash='76bf0acc32df838cffe40aa709ba2b4437cfee17', operation='UPDATE', pgid='pgtrigger_frozen_269c1', table='lineage_attempt', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='9cf717f4c3e731dfc22dfd55e3db18b643f51c87', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_5e0fa', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_attempt', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='attempt',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='90b6d2612926d446b7a9f65cc79fb1e7846fe587', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_72033', table='lineage_attempt', when='BEFORE')),
            ),
            migrations.AddConstraint(
                model_name='amendment',
                constraint=models.UniqueConstraint(fields=('attempt', 'digest'), name='amendment_is_unique'),
            ),
            migrations.AddConstraint(
                model_name='amendment',
                constraint=lineage.fields.CascadeConstraint(field='thread', name='amendment_goes_with_thread'),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='amendment',
                trigger=pgtrigger.compiler.Trigger(name='amends_a_call_of_its_thread', sql=lineage.triggers.RuleSql(func="\n                    PERFORM FROM lineage_attempt\n                    WHERE id = NEW.attempt_id AND thread_id = NEW.thread_id;\n                    IF NOT FOUND THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it must amend an attempt of its thread'; END IF;\n                    RETURN NEW;\n                ", hash='69cb44253fff99a111d5f21477ac3dc50daa8b9d', operation='INSERT', pgid='pgtrigger_amends_a_call_of_its_thread_73bc8', table='lineage_amendment', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='amendment',
                trigger=pgtrigger.compiler.Trigger(name='frozen', sql=lineage.triggers.RuleSql(func="IF true THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': its rows never change'; END IF; RETURN NEW;", hash='f89817f0c91c118e47c0c70370dda4c7962d6b59', operation='UPDATE', pgid='pgtrigger_frozen_fe3e3', table='lineage_amendment', when='BEFORE')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='amendment',
                trigger=pgtrigger.compiler.Trigger(name='deleted_with_thread', sql=lineage.triggers.RuleSql(func='\n            IF EXISTS (\n                SELECT FROM "lineage_thread"\n                WHERE "id"\n                    = ANY (ARRAY(SELECT DISTINCT "thread_id" FROM gone))\n            ) THEN RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || \': its rows are deleted only with their whole thread\'; END IF;\n            RETURN NULL;\n        ', hash='5e54f97e08fccf779e16cb8f9c7301103eebe969', level='STATEMENT', operation='DELETE', pgid='pgtrigger_deleted_with_thread_10b4b', referencing='REFERENCING OLD TABLE AS gone ', table='lineage_amendment', when='AFTER')),
            ),
            pgtrigger.migrations.AddTrigger(
                model_name='amendment',
                trigger=pgtrigger.compiler.Trigger(name='no_truncate', sql=lineage.triggers.RuleSql(func="RAISE integrity_constraint_violation USING MESSAGE = TG_TABLE_NAME || ': it is never truncated';", hash='43307f1d5522ee13f9c83a1aabefdb0c236a6423', level='STATEMENT', operation='TRUNCATE', pgid='pgtrigger_no_truncate_4cae6', table='lineage_amendment', when='BEFORE')),
            ),
        ),
    ]
